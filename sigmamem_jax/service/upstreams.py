"""The proxy's TOML file: its OpenAI-compatible endpoints, and a judge."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import httpx

from sigmamem_jax._base import checks, config_files
from sigmamem_jax.errors import InputError, excerpt

_AZURE_QUERY = "api-version"


@dataclass(frozen=True)
class Upstream:
    url: str = ""  # up to and including /v1; Azure's may end in ?api-version=
    model: str = ""  # by default the upstream's name
    key_env: str = ""
    input_price: float = 0.0  # of a million tokens
    output_price: float = 0.0
    cached_price: float | None = None  # by default the input's
    timeout: float = 120.0  # seconds without a byte
    cooldown: float = 30.0  # seconds

    def __post_init__(self) -> None:
        for name in ("input_price", "output_price", "timeout", "cooldown"):
            checks.number(name, getattr(self, name), 0, 1e9)
        if self.cached_price is not None:
            checks.number("cached_price", self.cached_price, 0, 1e9)
        if not all(isinstance(text, str) for text in (self.url, self.model, self.key_env)):
            raise InputError("url, model and key_env are text. Put them in quotes.")
        try:
            url = httpx.URL(self.url)
        except httpx.InvalidURL:
            url = httpx.URL()
        has_secrets = url.userinfo or set(url.params) - {_AZURE_QUERY}
        if url.scheme not in ("http", "https") or not url.host or has_secrets:
            raise InputError(
                'its url is no plain address. Write one like url = "https://example.com/v1", with '
                "no query but api-version, and name the variable that holds the key with key_env."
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

    @property
    def address(self) -> httpx.URL:
        url = httpx.URL(self.url)
        base = url.path.rstrip("/").removesuffix("/chat/completions")
        return url.copy_with(path=f"{base}/chat/completions")

    @property
    def credentials(self) -> dict[str, str]:
        """Azure, which is known by its query, takes the key in a header of its own."""
        if not self.key:
            return {}
        if _AZURE_QUERY in self.address.params:
            return {"api-key": self.key}
        return {"authorization": f"Bearer {self.key}"}


@dataclass(frozen=True)
class Judge:
    upstream: str = ""
    prompt: str = "Decide whether the answer is a correct and useful reply to the request."
    share: float = 0.1  # of the replies

    def __post_init__(self) -> None:
        if not (isinstance(self.upstream, str) and isinstance(self.prompt, str)):
            raise InputError("upstream and prompt are text. Put them in quotes.")
        checks.number("share", self.share, 0, 1, ", such as 0.1")


@dataclass
class Config:
    upstreams: Any = None  # by name
    judge: Any = None
    strict: bool = False  # whether an unknown model is refused, and not routed
    max_seconds: float | None = None  # An upstream that has lately been slower is avoided.

    def __post_init__(self) -> None:
        tables = self.upstreams
        if not (
            isinstance(tables, dict) and tables and all(type(t) is dict for t in tables.values())
        ):
            raise InputError("it names no upstreams. Write [upstreams.NAME], and then its url.")
        self.upstreams = {
            name: _from_table(Upstream, f"upstream {excerpt(name)}", {"model": name} | table)
            for name, table in tables.items()
        }
        if self.judge is not None:
            self.judge = _from_table(Judge, "[judge]", self.judge)
            if self.judge.upstream not in tables:
                raise InputError(
                    f"the judge's upstream is {excerpt(self.judge.upstream)}. Choose from "
                    f"{excerpt(list(tables), 400)}."
                )
        if not isinstance(self.strict, bool):
            raise InputError(f"strict is {excerpt(self.strict)}. Write true or false.")
        if self.max_seconds is not None:
            checks.number("max_seconds", self.max_seconds, 1e-3, 1e9)


def read(path: Path) -> Config:
    return config_files.read(Config, path)


def _from_table(kind: Any, place: str, table: Any) -> Any:
    try:
        if not isinstance(table, dict):
            raise InputError("it is no table. Write its settings on the lines below its name.")
        config_files.require_known(table, [field.name for field in fields(kind)])
        return kind(**table)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
