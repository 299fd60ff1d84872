"""Claims, volumes, storage classes and attach limits, from Kubernetes' JSON."""

# msgspec hands `frozen` down to subclasses, which mypy does not know.
# mypy: disable-error-code="misc"

import msgspec

from controllers import wire
from controllers.objects import Json
from controllers.pod_templates import node_terms
from controllers.wire import Texts, Wire
from fleet.core.constraints import ZONE_LABEL, Requirement
from fleet.model.volumes import DISK_DRIVER, REGIONAL, AttachLimits, Claim, StorageClass, Volume

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DISK_PROVISIONERS = (DISK_DRIVER, "kubernetes.io/gce-pd")
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
_REGIONS = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
_NOWHERE = tuple(Requirement(key, "DoesNotExist") for key in (ZONE_LABEL, _OLD_ZONE, *_REGIONS))


class _ClaimSpec(Wire):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()


class _Claim(Wire):
    metadata: wire.Metadata
    spec: _ClaimSpec = _ClaimSpec()


class _Csi(Wire):
    driver: str = ""
    volume_handle: str = ""


class _Affinity(Wire):
    required: wire.NodeTerms = wire.NodeTerms()


class _VolumeSpec(Wire):
    csi: _Csi = _Csi()
    gce_persistent_disk: Wire | None = None
    storage_class_name: str = ""
    node_affinity: _Affinity = _Affinity()


class _Volume(Wire):
    metadata: wire.Metadata
    spec: _VolumeSpec = _VolumeSpec()


class _Labelled(Wire):
    key: str = ""
    values: tuple[str, ...] = ()


class _Topology(Wire):
    match_label_expressions: tuple[_Labelled, ...] = ()


class _Class(Wire):
    metadata: wire.Identity
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_Topology, ...] = ()
    parameters: Texts = msgspec.field(default_factory=dict)


class _Allocatable(Wire):
    count: int | None = None


class _Driver(Wire):
    name: str = ""
    allocatable: _Allocatable = _Allocatable()


class _Drivers(Wire):
    drivers: tuple[_Driver, ...] | None = None


class _CsiNode(Wire):
    metadata: wire.Identity
    spec: _Drivers = _Drivers()


def read_claim(data: Json) -> Claim:
    claim = msgspec.json.decode(data, type=_Claim)
    meta, spec = claim.metadata, claim.spec
    selected, exclusive = meta.annotations.get(_SELECTED_NODE, ""), "ReadWriteOncePod" in spec.access_modes
    class_name, deleted = spec.storage_class_name or "", meta.deletion_timestamp is not None
    shared = bool(spec.access_modes) and set(spec.access_modes) <= {"ReadWriteMany", "ReadOnlyMany"}
    return Claim(
        meta.namespace, meta.name, spec.volume_name, class_name, selected, exclusive, deleted, shared
    )


def read_volume(data: Json) -> Volume:
    volume = msgspec.json.decode(data, type=_Volume)
    meta, spec = volume.metadata, volume.spec
    driver = DISK_DRIVER if spec.gce_persistent_disk else spec.csi.driver
    # Older volumes name their zones in a label, which the scheduler honours on nodes that say where they are.
    zones = meta.labels.get(ZONE_LABEL) or meta.labels.get(_OLD_ZONE)
    places = [(Requirement(ZONE_LABEL, "In", tuple(zones.split("__"))),), _NOWHERE] if zones else [()]
    terms = tuple(term for place in places for term in node_terms(spec.node_affinity.required, place))
    return Volume(meta.name, driver, "", spec.storage_class_name, terms)


def read_class(data: Json) -> StorageClass:
    found = msgspec.json.decode(data, type=_Class)
    parameters = {key.lower(): value.lower() for key, value in found.parameters.items()}
    disk = parameters.get("type", "pd-standard") if found.provisioner in _DISK_PROVISIONERS else ""
    if disk.startswith("pd-") and parameters.get("replication-type") == REGIONAL:
        disk = REGIONAL
    driver = DISK_DRIVER if found.provisioner in _DISK_PROVISIONERS else found.provisioner
    topologies = (each.match_label_expressions for each in found.allowed_topologies)
    terms = tuple(tuple(Requirement(each.key, "In", each.values) for each in term) for term in topologies)
    waits = found.volume_binding_mode == "WaitForFirstConsumer" and found.provisioner != _NO_PROVISIONER
    # A dynamic class picks a type for each volume.
    return StorageClass(found.metadata.name, "" if disk == "dynamic" else disk, driver, waits, terms)


def read_limits(data: Json) -> AttachLimits:
    node = msgspec.json.decode(data, type=_CsiNode)
    counts = {each.name: each.allocatable.count for each in node.spec.drivers or ()}
    return AttachLimits(node.metadata.name, {name: n for name, n in counts.items() if n is not None})
