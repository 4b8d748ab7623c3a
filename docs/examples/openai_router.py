"""Route questions between OpenAI-compatible endpoints, and learn from graded answers.

    python docs/examples/openai_router.py questions.jsonl store \\
        small=http://localhost:8001/v1 large=http://localhost:8002/v1

Each line of the file has "task" and "gold". Each NAME=URL is a model and the server that has it.
OPENAI_API_KEY, if it is set, is sent to all of them. Run it again, and it goes on from the store.
"""

import argparse
import json
import os
import urllib.request
from pathlib import Path

from sigmamem_jax import SigmaMem
from sigmamem_jax.errors import NotSavedError


def ask(url, model, task):
    """The model's reply, or None if its server fails."""
    body = {"model": model, "messages": [{"role": "user", "content": task}]}
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("OPENAI_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    request = urllib.request.Request(f"{url}/chat/completions", json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)["choices"][0]["message"]["content"]
    except (OSError, ValueError, LookupError):
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("questions", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument("endpoints", nargs="+", metavar="NAME=URL")
    args = parser.parse_args()
    urls = dict(endpoint.split("=", 1) for endpoint in args.endpoints)

    try:
        memory = SigmaMem.load(args.store)
    except NotSavedError:
        memory = SigmaMem()
    for name in urls.keys() - set(memory.peers):
        memory.add_peer(name)
    try:
        for line in args.questions.read_text("utf-8").splitlines():
            question = json.loads(line)
            decision = memory.route(question["task"], available=urls, top=2)
            for peer in decision.peers:  # the second is a fallback
                # An outage is not a wrong answer, so it gets no label.
                if (reply := ask(urls[peer], peer, question["task"])) is not None:
                    right = reply.strip() == str(question["gold"])
                    memory.feedback(decision.id, {peer: right})
                    print(json.dumps({"peer": peer, "reply": reply, "right": right}))
                    break
    finally:
        memory.save(args.store)


if __name__ == "__main__":
    main()
