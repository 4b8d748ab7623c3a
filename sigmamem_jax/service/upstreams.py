"""The OpenAI-compatible endpoints behind the proxy, from a TOML file."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import httpx

from sigmamem_jax._base import checks, config_files
from sigmamem_jax.errors import InputError, excerpt

_MILLION = 1e6


@dataclass
class Upstream:
    url: str = ""  # up to and including /v1
    model: str = ""  # by default the upstream's name
    key_env: str = ""
    input_price: float = 0.0  # of a million tokens
    output_price: float = 0.0
    timeout: float = 120.0  # seconds without a byte
    cooldown: float = 30.0  # seconds
    # What has been seen of it
    resumes: float = field(default=0.0, init=False)
    trouble: str = field(default="", init=False)
    output_tokens: float = field(default=200.0, init=False)  # a running mean

    def __post_init__(self) -> None:
        for name in ("input_price", "output_price", "timeout", "cooldown"):
            checks.number(name, getattr(self, name), 0, 1e9)
        if not all(isinstance(text, str) for text in (self.url, self.model, self.key_env)):
            raise InputError("url, model and key_env are text. Put them in quotes.")
        try:
            url = httpx.URL(self.url)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
            raise InputError(
                'its url is no plain address. Write one like url = "https://example.com/v1", and '
                "name the variable that holds the key with key_env."
            )
        if self.key_env and not (self.key and self.key.isascii() and self.key.isprintable()):
            # The name is not shown, in case it is the key itself.
            raise InputError(
                "the environment variable that key_env names is not set, or holds no key. Set it; "
                "the key itself does not go in this file."
            )

    @property
    def key(self) -> str:
        return os.environ.get(self.key_env, "").strip()

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.input_price + output_tokens * self.output_price) / _MILLION


@dataclass
class _File:
    upstreams: Any = None

    def __post_init__(self) -> None:
        tables = self.upstreams
        if not (
            isinstance(tables, dict) and tables and all(type(t) is dict for t in tables.values())
        ):
            raise InputError("it names no upstreams. Write [upstreams.NAME], and then its url.")
        for name, table in tables.items():
            try:
                config_files.require_known(table, [f.name for f in fields(Upstream) if f.init])
                tables[name] = Upstream(**{"model": name} | table)
            except InputError as error:
                raise InputError(f"upstream {excerpt(name)}: {error}") from None


def read(path: Path) -> dict[str, Upstream]:
    return config_files.read(_File, path).upstreams  # type: ignore[no-any-return]
