"""Where Spillway listens, and what it connects to."""

from pathlib import Path

from fleet.config.fields import Section


class Tls(Section):
    cert: Path
    key: Path


class MutualTls(Tls):
    client_ca: Path


class Provider(Section):
    listen: str = "127.0.0.1:8086"
    tls: MutualTls | None = None


class Expander(Section):
    listen: str = "127.0.0.1:7000"
    tls: Tls | None = None


class Http(Section):
    listen: str = "127.0.0.1:9090"


class Gce(Section):
    endpoint: str | None = None
    """An emulator's URL. No credentials are looked up or sent."""


class Kubernetes(Section):
    kubeconfig: Path | None = None
    namespace: str | None = None
    """Where placeholder pods run. By default, the namespace of the pod or of the kubeconfig's context."""
