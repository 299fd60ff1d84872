"""Keeps a process, and the Python processes it starts, on loopback.

The guard sees Python's own sockets, which is what the Google and Kubernetes clients use. It cannot see native
code, so gRPC channels and Go programs must be given loopback addresses. It catches mistakes; it is no jail.
"""

import ipaddress
import os
import sys
from pathlib import Path
from typing import Any

_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_SITE = str(Path(__file__).with_name("guard_site"))

refused: list[str] = []
"""Hosts refused so far. Libraries retry and swallow socket errors, so tests look here."""
_installed = False


def install() -> None:
    """Guard this process for the rest of its life."""
    global _installed
    if _installed:
        return
    _installed = True
    sys.addaudithook(_check)
    inherited = [
        path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path not in ("", _SITE)
    ]
    os.environ["PYTHONPATH"] = os.pathsep.join([_SITE, *inherited])
    # A configured proxy would carry requests for loopback off the machine.
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(
        filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1,localhost,::1"])
    )


def _check(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _SENDS and isinstance(arguments[1], tuple) and isinstance(arguments[1][0], str | bytes):
        host, lookup = os.fsdecode(arguments[1][0]), False
    elif event in _LOOKUPS and arguments[0]:
        host, lookup = os.fsdecode(arguments[0]), True
    else:
        return
    try:
        # Looking up a literal address sends nothing, and servers do it before they bind.
        allowed = ipaddress.ip_address(host).is_loopback or lookup
    except ValueError:
        allowed = host == "localhost"
    if not allowed:
        refused.append(host)
        raise PermissionError(f"the sandbox talks to loopback only, and {host} is not on it")
