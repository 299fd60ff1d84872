"""A history, rebuilt from the series of kube-state-metrics."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping

from controllers.pod_templates import SAFE_TO_EVICT
from controllers.prometheus import Prometheus
from fleet.catalog.from_nodes import is_lasting
from fleet.core import constraints
from fleet.core.constraints import Taint, Toleration, selector
from fleet.core.resources import GPU, Amounts, Resources, pod_demand, split
from fleet.model.autoscaler import Settings
from fleet.model.pods import Owner, PodTemplate
from simulator import history
from simulator.history import History
from simulator.kube_series import Facts, Key, Survey

WORKLOAD_LABEL = "spillway/workload"
"""Stands for the labels of a workload's pods, which the series lack."""
_KNOWN_LABELS = (
    *(constraints.ZONE_LABEL, constraints.HOST_LABEL, constraints.TYPE_LABEL, constraints.GPU_LABEL),
    *(constraints.ARCH_LABEL, constraints.OS_LABEL, "topology.kubernetes.io/region"),
    *(f"cloud.google.com/gke-{name}" for name in ("nodepool", "spot", "preemptible", "provisioning")),
    *("cloud.google.com/gke-boot-disk", "cloud.google.com/gke-max-shared-clients-per-gpu"),
    *("kops.k8s.io/instancegroup", "beta.kubernetes.io/instance-type"),
    *("nvidia.com/gpu.product", "nvidia.com/gpu.count"),
)
_RESOURCES = {"cpu": "cpu", "memory": "memory", "nvidia_com_gpu": GPU, "pods": "pods"}
_DEPLOYED = re.compile(r"(.+)-([bcdfghjklmnpqrstvwxz2-9]{5,10})")
"""A Deployment's ReplicaSet, by the letters that its hash is written in."""


def read(
    prometheus: Prometheus,
    start: float,
    end: float,
    progress: Callable[[float], None] = lambda done: None,
    match: Mapping[str, str] | None = None,
    label_keys: Collection[str] = (),
) -> History:
    """`match` picks one cluster by its labels. `label_keys` are node labels to know by their true names.

    Raises PrometheusError, also where a series that it cannot do without is missing.
    """
    survey = Survey(prometheus, start, end, match or {})
    facts = survey.read(progress)
    found = History(survey.start, survey.end, resolution=survey.interval, notes=survey.notes(facts))
    found.has_affinity = False
    builder = _Builder(facts, found, {_as_label(key): key for key in (*label_keys, *_KNOWN_LABELS)})
    found.nodes = sorted(builder.nodes(), key=lambda node: node.created)
    found.pods = list(builder.pods({key for node in found.nodes for key in node.labels}))
    found.strategies = {each.id: each for each in builder.strategies()}
    found.budgets = list(builder.budgets())
    return found


def _as_label(key: str) -> str:
    """As kube-state-metrics writes it."""
    return re.sub("([a-z0-9])([A-Z])", r"\1_\2", re.sub("[^a-zA-Z0-9_]", "_", key)).lower()


class _Builder:
    def __init__(self, facts: Facts, found: History, keys: Mapping[str, str]) -> None:
        self.facts, self.history, self.keys = facts, found, keys
        self.templates: dict[object, int] = {}

    def _ended(self, last_seen: float) -> float | None:
        return None if last_seen > self.history.end - 2 * self.history.resolution else last_seen

    def _began(self, query: str, key: Key) -> float | None:
        """On average, the step that first shows a thing comes one interval after it."""
        seen = self.facts.least(query, key)
        return seen and seen - self.history.resolution

    def _labels(self, query: str, key: Key, prefix: str) -> dict[str, str]:
        pairs = (pair for labels in self.facts.of(query, key) for pair in labels if len(pair) == 2)
        named = ((name.removeprefix(prefix), value) for name, value in pairs if name.startswith(prefix))
        return {self.keys.get(name, name): value for name, value in named}

    def nodes(self) -> Iterator[history.Node]:
        facts = self.facts
        for key, seen in facts.all("node").items():
            (name,) = key
            sizes = [_amounts(facts.of(query, key)) for query in ("allocatable", "capacity")]
            allocatable, capacity = (split({"pods": 110} | each)[0] for each in sizes)
            if not (allocatable.cpu and allocatable.memory):
                continue
            labels = self._labels("node labels", key, "label_")
            labels |= {f"node-role.kubernetes.io/{role}": "" for (role,) in facts.of("roles", key)}
            marks = (Taint(*each) for each in facts.of("taints", key))
            taints = tuple(
                sorted(t for t in marks if is_lasting(t, Settings()) and "termination" not in t.key)
            )
            lives = sorted((float(born), last) for (born,), last in facts.of("lives", key).items())
            for created, last in lives or [(self._began("node first", key) or 0.0, max(seen.values()))]:
                yield history.Node(
                    f"{name}/{created:.0f}",
                    name,
                    created,
                    allocatable,
                    Resources(*map(max, capacity, allocatable)),
                    max(seen, key=seen.__getitem__)[0],
                    labels,
                    taints,
                    ended=self._ended(last),
                )

    def pods(self, node_labels: Collection[str]) -> Iterator[history.Pod]:
        facts = self.facts
        for key, seen in facts.all("pod").items():
            node, kind, owner = max(seen, key=lambda each: (seen[each], each))
            kind, owner = next(iter(facts.of("owner", key)), (kind, owner))
            created = facts.least("created", key) or self._began("pod first", key) or self.history.start
            bound = facts.least("bound", key) or facts.least("started", key)
            if facts.all("bound") and bound is None:
                node = ""
            ended, finished = self._ended(max(seen.values())), facts.of("finished", key)
            if finished:
                ended = facts.least("completed", key) or self._began("finished", key)
            if ended is not None and ended <= self.history.start:
                continue
            yield history.Pod(
                "/".join(key),
                key[1],
                self._template(key, kind, owner, node_labels),
                created,
                node,
                (bound or created) if node else None,
                facts.least("ready", key),
                self._began("deleted", key),
                ended,
                ("Succeeded",) in finished,
                bool(facts.of("claims", key)),
            )

    def _template(self, key: Key, kind: str, name: str, node_labels: Collection[str]) -> int:
        facts, namespace = self.facts, key[0]
        # A selector on a label that the nodes' series leave out would match nothing.
        chosen = self._labels("selectors", key, "nodeselector_")
        terms = selector({label: value for label, value in chosen.items() if label in node_labels})
        tolerations = tuple(
            sorted(Toleration(k, op or "Equal", *rest) for k, op, *rest in facts.of("tolerations", key))
        )
        safe = self._labels("annotations", key, "annotation_").get(_as_label(SAFE_TO_EVICT), "")
        requests = self._requests(key)
        if mirror := kind == "Node":
            name = key[1].removesuffix(f"-{name}")
        content = (namespace, kind, name, requests, terms, tolerations, safe)
        if content not in self.templates:
            self.templates[content] = len(self.history.templates)
            labels = {WORKLOAD_LABEL: name}
            if kind == "ReplicaSet" and (deployment := self._deployment(namespace, name)):
                labels = {
                    WORKLOAD_LABEL: deployment,
                    "pod-template-hash": name.removeprefix(f"{deployment}-"),
                }
            owner = None if mirror or kind in ("", "<none>") else Owner(kind, name)
            self.history.templates.append(
                PodTemplate(
                    requests,
                    namespace,
                    labels,
                    owner,
                    node_terms=(terms,) if terms else (),
                    tolerations=tolerations,
                    safe_to_evict=safe,
                    mirror=mirror,
                )
            )
        return self.templates[content]

    def _deployment(self, namespace: str, replica_set: str) -> str:
        for (name,) in self.facts.of("replica sets", (namespace, replica_set)):
            return str(name)
        return match[1] if (match := _DEPLOYED.fullmatch(replica_set)) else ""

    def _requests(self, key: Key) -> Resources:
        facts = self.facts
        by_container = defaultdict[str, dict[Key, float]](dict)
        for (container, resource), amount in facts.of("init requests", key).items():
            by_container[container][resource,] = amount
        sidecars = facts.of("sidecars", key)
        # Their order is unknown. Sidecars first gives the larger sum.
        inits = sorted(
            ((_amounts(each), (name,) in sidecars) for name, each in by_container.items()),
            key=lambda each: not each[1],
        )
        overhead: dict[Key, float] = {
            (name,): facts.least(f"{name} overhead", key) or 0.0 for name in ("cpu", "memory")
        }
        return pod_demand([_amounts(facts.of("requests", key))], inits, _amounts(overhead))[0]

    def strategies(self) -> Iterator[history.Strategy]:
        for key in self.facts.all("deployments"):
            surge, unavailable = (self.facts.least(query, key) for query in ("surge", "unavailable"))
            if surge is not None and unavailable is not None:
                yield history.Strategy("/".join(key), int(surge), int(unavailable))
            elif self.facts.all("surge"):
                yield history.Strategy("/".join(key), 0, "100%")

    def budgets(self) -> Iterator[history.Budget]:
        """The series have no selectors, so a budget is taken to cover the workload that it is named after."""
        workloads = defaultdict[str, set[str]](set)
        for template in self.history.templates:
            if not (template.per_node or template.job):
                workloads[template.namespace].add(template.labels[WORKLOAD_LABEL])
        unmatched = []
        for namespace, name in self.facts.all("slack"):
            alike = [each for each in workloads[namespace] if each and f"-{each}-" in f"-{name}-"]
            if not alike:
                unmatched.append(f"{namespace}/{name}")
                continue
            chosen = selector({WORKLOAD_LABEL: max(alike, key=len)})
            slack = max(0, round(self.facts.least("slack", (namespace, name)) or 0))
            yield history.Budget(f"{namespace}/{name}", namespace, name, chosen, 0.0, max_unavailable=slack)
        if unmatched:
            self.history.notes.append(
                f"PodDisruptionBudgets named after no workload are left out: {len(unmatched):,}, "
                f"such as {min(unmatched)}."
            )


def _amounts(found: Mapping[Key, float]) -> Amounts:
    known = {_RESOURCES[name]: amount for (name,), amount in found.items() if name in _RESOURCES}
    return {name: round(amount * (1000 if name == "cpu" else 1)) for name, amount in known.items()}
