"""Where a server listens."""

import ipaddress
import re
from typing import NamedTuple

HTTP = "127.0.0.1:9090"
"""That of health, metrics and status, by default."""


class Address(NamedTuple):
    host: str
    port: int
    """Zero asks the system for a free one."""

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([^:]*)):([0-9]{1,5})", text.strip())
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{text[:60]!r} is not an address; write host:port, like 127.0.0.1:8086")
        host = match[1] or {"": "0.0.0.0", "localhost": "127.0.0.1"}.get(match[2], match[2])
        try:
            return cls(str(ipaddress.ip_address(host)), int(match[3]))
        except ValueError:
            raise ValueError(
                f"{host[:60]!r} is not an IP address; use 127.0.0.1, or 0.0.0.0 for every interface"
            ) from None

    @property
    def loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    @property
    def everywhere(self) -> bool:
        return ipaddress.ip_address(self.host).is_unspecified

    @property
    def local(self) -> "Address":
        """How a client on the same machine reaches it."""
        return self._replace(host="::1" if ":" in self.host else "127.0.0.1") if self.everywhere else self

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
