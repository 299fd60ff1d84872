"""Where Spillway listens, and what it connects to."""

import os
import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from fleet.config.fields import File, KeyFault, Section
from fleet.core.address import HTTP, Address


class ListenError(Exception):
    """A listener cannot start. The message gives the remedy."""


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

    @property
    def certificate_path(self) -> Path:
        """The file to give the autoscaler as --grpc-expander-cert."""
        if self.tls:
            return self.tls.cert.absolute()
        if self.cert_dir:
            return self.cert_dir.absolute() / "expander.crt"
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        return state.absolute() / "spillway/expander.crt"


class Http(Listener):
    """Health, metrics and status: all read-only."""

    listen: Listen = HTTP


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
