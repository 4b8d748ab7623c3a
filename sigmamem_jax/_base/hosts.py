"""Which names stand for this machine."""

import ipaddress
from contextlib import suppress


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False
