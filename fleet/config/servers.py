"""Where Spillway listens, and what it connects to."""

import ipaddress
import re
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from fleet.config.fields import File, KeyFault, Section


class ListenError(Exception):
    """A listener cannot start. The message gives the remedy."""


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


def _url(text: str) -> str:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s?#]", text):
        raise ValueError("is not a URL; write it like http://127.0.0.1:8900")
    return text.rstrip("/")


Listen = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]
Url = Annotated[str, AfterValidator(_url)]


class Tls(Section):
    cert: File
    """The server's certificate, in PEM. It must name the host that the autoscaler dials."""
    key: File
    """Its private key, in PEM."""


class MutualTls(Tls):
    client_ca: File
    """Only clients with a certificate from this authority are served."""


class Listener(Section):
    listen: Listen

    @property
    def address(self) -> Address:
        return Address.parse(self.listen)


class Provider(Listener):
    """The cloud provider that the autoscaler calls."""

    listen: Listen = "127.0.0.1:8086"
    tls: MutualTls | None = None
    """Needed on any address but loopback."""

    @model_validator(mode="after")
    def _plaintext_stays_local(self) -> Self:
        if self.tls is None and not self.address.loopback:
            raise KeyFault(
                f"anyone who reaches {self.listen} could delete VMs; "
                "listen on 127.0.0.1, or add tls with cert, key and client_ca",
                "listen",
            )
        return self


class Expander(Listener):
    """The expander that the autoscaler calls."""

    listen: Listen = "127.0.0.1:7000"
    tls: Tls | None = None
    """Left out, Spillway makes a certificate of its own."""
    cert_dir: File | None = None
    """Where that certificate is kept. By default, $XDG_STATE_HOME/spillway or ~/.local/state/spillway."""
    names: tuple[Annotated[str, Field(pattern=r"^[0-9a-zA-Z:][-0-9a-zA-Z.:]{0,252}$")], ...] = ()
    """More host names or IP addresses for it, if the autoscaler dials another than the one listened on."""


class Http(Listener):
    """Health, metrics and status: all read-only."""

    listen: Listen = "127.0.0.1:9090"


class Gce(Section):
    endpoint: Url | None = None
    """An emulator's URL. No credentials are looked up or sent."""

    @field_validator("endpoint")
    @classmethod
    def _is_not_blank(cls, endpoint: str | None) -> str:
        # A variable that was not filled in must not turn a rehearsal on the real project.
        if endpoint is None:
            raise ValueError("has no value; give it one, or remove it")
        return endpoint


class Kubernetes(Section):
    kubeconfig: File | None = None
    """Outside a pod, Spillway touches a cluster only when this names one."""
    namespace: str | None = Field(None, pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    """Where Spillway's own Events go. By default, the namespace of the pod or of the kubeconfig's context."""
