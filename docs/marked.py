"""Generated parts of the manual. Each stands between <!-- its name --> and <!-- end -->."""

import re
from pathlib import Path

DOCS = Path(__file__).parent


def table(name, header, rows, write):
    """Print it, and perhaps put it in the manual, if that has a place for it."""
    lines = [header, ["---"] * len(header), *rows]
    text = "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)
    print(f"<!-- {name} -->\n{text}", flush=True)
    if write:
        put(name, text)


def put(name, text):
    marked = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in DOCS.glob("*.md"):
        if marked.search(old := page.read_text("utf-8")):
            page.write_text(marked.sub(lambda m: m[1] + text + m[2], old), "utf-8")
