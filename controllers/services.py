"""The Services that select one revision of a Deployment, and so would drop a pod that lost its hash."""

import msgspec

from controllers import wire
from controllers.objects import Json

_REVISION = "pod-template-hash"


class _Spec(msgspec.Struct, frozen=True):
    selector: dict[str, str] | None = None


class _Service(msgspec.Struct, frozen=True):
    metadata: wire.Identity
    spec: _Spec = _Spec()


def read_revision(data: Json) -> tuple[str, str] | None:
    """Its namespace and the revision, or None for any other Service."""
    service = msgspec.json.decode(data, type=_Service)
    revision = (service.spec.selector or {}).get(_REVISION)
    return None if revision is None else (service.metadata.namespace, revision)
