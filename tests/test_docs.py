"""The manual's examples run, and its links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from sigmamem_jax.cli.app import app
from tests.paths import ROOT
from tests.worlds import LOG, labels_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("[kt]*/README.md"))]


def examples(page):
    blocks = re.findall(r"```python\n(.*?)```", text := page.read_text("utf-8"), re.DOTALL)
    return ["\n".join(blocks)] if "is one program" in text else blocks


EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{n}")
    for page in PAGES
    for n, code in enumerate(examples(page))
]


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, tmp_path, monkeypatch):
    assert "assert " in code, "an example states what it expects"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(code, "utf-8")
    runpy.run_path("example.py")


def command_lines(page):
    """The arguments of each `sigmamem` command in a shell block, or between backticks."""
    text = page.read_text("utf-8")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    lines = re.findall(r"(?:^|\| )sigmamem (.*)", blocks, re.MULTILINE)
    lines += re.findall(r"`sigmamem ([a-z ]+ \S+\.jsonl [^`]*)`", text)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", [*filter(command_lines, PAGES)], ids=lambda page: page.name)
def test_every_command_parses(page):
    for words in command_lines(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context("sigmamem", words).args == []


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/live.md", "docs/heads.md"])
def test_commands_that_need_no_download_run(page, sigmamem, tmp_path):
    shutil.copy("log.jsonl", "other.jsonl")
    rows = (f"{r['task']},{','.join(map(str, labels_of(r).values()))}\n" for r in LOG)
    (tmp_path / "results.csv").write_text("prompt,a,b,c,d\n" + "".join(rows))
    for words in command_lines(ROOT / page):
        code, _, err = sigmamem(words)
        assert code == 0, (words, err)


@pytest.mark.slow
def test_the_shared_briefing_is_mended_as_its_page_shows(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/errand.md").read_text("utf-8"), re.DOTALL)
    printed = subprocess.check_output(["sh", "-ec", script[1]], cwd=tmp_path, text=True)
    assert re.search(r"in service .* 2 The API listens on 9090", printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
            ], anchor
