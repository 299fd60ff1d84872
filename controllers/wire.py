"""The fields of Kubernetes' JSON that Spillway reads. msgspec skips the rest without building it."""

# msgspec hands `frozen` down to subclasses, which mypy does not know.
# mypy: disable-error-code="misc"

from datetime import datetime
from typing import Any

import msgspec

Texts = dict[str, str]


class Wire(msgspec.Struct, rename="camel", kw_only=True, frozen=True, gc=False):
    pass


class OwnerReference(Wire):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Identity(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class Metadata(Identity):
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: Texts = {}
    annotations: Texts = {}
    owner_references: tuple[OwnerReference, ...] = ()


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: datetime | None = None


class Expression(Wire):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Wire):
    match_labels: Texts = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeTerm(Wire):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeTerms(Wire):
    node_selector_terms: tuple[NodeTerm, ...] | None = None


class PreferredNodeTerm(Wire):
    preference: NodeTerm = NodeTerm()


class NodeAffinity(Wire):
    required_during_scheduling_ignored_during_execution: NodeTerms = NodeTerms()
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredNodeTerm, ...] = ()


class PodTerm(Wire):
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""


class PreferredPodTerm(Wire):
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Wire):
    required_during_scheduling_ignored_during_execution: tuple[PodTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredPodTerm, ...] = ()


class Affinity(Wire):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Wire):
    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Toleration(Wire):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Requirements(Wire):
    requests: Texts = {}
    limits: Texts = {}


class Port(Wire):
    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = msgspec.field(default="", name="hostIP")


class Container(Wire):
    name: str = ""
    resources: Requirements = Requirements()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class Source(Wire):
    medium: str = ""
    claim_name: str = ""


class Volume(Wire):
    name: str = ""
    host_path: Source | None = None
    empty_dir: Source | None = None
    persistent_volume_claim: Source | None = None
    ephemeral: Source | None = None
    gce_persistent_disk: Source | None = None


class PodSpec(Wire):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    overhead: Texts = {}
    resources: Requirements = Requirements()
    node_selector: Texts = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    priority: int = 0
    host_network: bool = False
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Wire, ...] = ()
    scheduling_gates: tuple[Wire, ...] = ()
    termination_grace_period_seconds: int = 30


class ContainerStatus(Wire):
    name: str = ""
    allocated_resources: Texts = {}
    resources: Requirements = Requirements()


class PodStatus(Wire):
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resize: str = ""
    nominated_node_name: str = ""


class Pod(Wire):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class Program(Wire):
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class Programs(Wire):
    containers: tuple[Program, ...] = ()


class Launch(Wire):
    """What a pod's containers run, which is read of few pods."""

    metadata: Identity = Identity()
    spec: Programs = Programs()


class Taint(Wire):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Wire):
    provider_id: str = msgspec.field(default="", name="providerID")
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Address(Wire):
    address: str = ""


class NodeStatus(Wire):
    capacity: Texts = {}
    allocatable: Texts = {}
    conditions: tuple[Condition, ...] = ()
    addresses: tuple[Address, ...] = ()


class Node(Wire):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class BudgetSpec(Wire):
    selector: LabelSelector | None = None


class BudgetStatus(Wire):
    disruptions_allowed: int = 0


class Budget(Wire):
    metadata: Identity
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class RollingUpdate(Wire):
    max_surge: int | str = "25%"


class Strategy(Wire):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class WorkloadSpec(Wire):
    replicas: int | None = None
    template: Pod = Pod()
    paused: bool = False
    strategy: Strategy = Strategy()
    min_ready_seconds: int = 0
    progress_deadline_seconds: int = 600


class WorkloadStatus(Wire):
    desired_number_scheduled: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(Wire):
    metadata: Identity
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()


class Limit(Wire):
    type: str = ""
    default_request: Texts = {}


class Limits(Wire):
    limits: tuple[Limit, ...] = ()


class LimitRange(Wire):
    metadata: Identity
    spec: Limits = Limits()


class Marked(Wire):
    """Only where marks can be, on a node or a pod."""

    metadata: Metadata
    spec: NodeSpec = NodeSpec()


class Binding(Wire):
    node_name: Any = ""


class Outline(Wire):
    """The little that can be read of any object, however odd the rest of it is."""

    metadata: Identity = Identity()
    spec: Binding = Binding()
