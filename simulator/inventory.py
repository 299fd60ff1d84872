"""The pools that a history's nodes belonged to, and those pools as an estate to simulate."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleet.catalog import from_nodes
from fleet.config import Config
from fleet.config.machines import Prices
from fleet.config.migs import Mig, parse_mig
from fleet.config.pools import Pool
from fleet.core.constraints import HOST_LABEL
from fleet.core.resources import NOTHING, Resources, total
from fleet.model import autoscaler
from fleet.model.groups import Group, Machine
from fleet.model.nodes import Node
from fleet.model.pods import PodTemplate
from fleet.scheduling.filters import selects
from simulator import estate, history
from simulator.estate import Estate, Timing
from simulator.history import History

NO_MAX = 5000


class Life(NamedTuple):
    """A node, from its registration to its end, cut to the history's period."""

    node: history.Node
    pool: Pool
    zone: str
    machine: Machine
    start: float
    end: float


class Inventory(NamedTuple):
    config: Config
    """With a pool for every node. Those in `dropped` are not among its pools."""
    lives: list[Life]
    dropped: frozenset[str]
    """Pools that came and went in the history, and that the configuration does not have."""
    notes: list[str]


def take(past: History, config: Config | None, fixed: Mapping[str, int] | None = None) -> Inventory:
    """Pools that the configuration lacks come from the autoscaler's --nodes flags, or from the labels."""
    alive = [n for n in past.nodes if n.created < past.end and (n.ended is None or n.ended > past.start)]
    alive = [n for n in alive if min(*n.allocatable[:2], *n.capacity[:2]) > 0]  # Or it never reported.
    faces = {
        n.id: Node(n.name, n.allocatable, n.capacity, n.provider_id, n.labels, {}, n.taints, n.extended)
        for n in alive
    }
    stated = list(config.pools) if config else _flagged(past)
    homes = from_nodes.homes_by_name(list(faces.values()), stated)
    stated = stated if config or homes else []
    by_name = {pool.name: pool for pool in stated}
    members = defaultdict[str, list[history.Node]](list)
    for node in alive:
        pool = homes[node.name][0] if node.name in homes else config and config.pool_selecting(node.labels)
        members[pool.name if pool else from_nodes.pool_name(faces[node.id])].append(node)

    others = {name: nodes for name, nodes in members.items() if name not in by_name}
    workers = {name for name, nodes in others.items() if not from_nodes.is_control_plane(faces[nodes[0].id])}
    workers -= (fixed or {}).keys()
    scaled = {name for name in workers if _size_varies(others[name], past)}
    elastic = scaled if scaled or stated else workers
    for name, nodes in others.items():
        zones = sorted({from_nodes.zone_of(faces[node.id]) or estate.ZONE for node in nodes})
        most = NO_MAX * (name in elastic)
        by_name[name] = _pool(name, name in elastic, [Mig(zone, name) for zone in zones], 0, most)
    dropped = frozenset(elastic if config else ())
    pools = tuple(pool for pool in by_name.values() if pool.name not in dropped)
    project = next(filter(None, map(from_nodes.project_of, faces.values())), "simulated")
    whole = (config or Config.model_construct(project=project, pools=())).model_copy(update={"pools": pools})

    lives = []
    for name, nodes in members.items():
        for node in nodes:
            face, end = faces[node.id], past.end if node.ended is None else min(node.ended, past.end)
            machine = _machine(face, by_name[name], whole.prices)
            zone = from_nodes.zone_of(face) or estate.ZONE
            lives.append(Life(node, by_name[name], zone, machine, max(node.created, past.start), end))
    lives.sort(key=lambda life: life.node.created)

    notes = []
    if dropped:
        notes.append(f"Only the first row has {_some(dropped)}, which the configuration lacks.")
    elif elastic:
        why = "changed size" if scaled else "has workers"
        notes.append(f"Each pool that {why} is taken to be elastic from zero nodes: {_some(elastic)}.")
    if steady := others.keys() - elastic:
        notes.append(f"Taken to be fixed: {_some(steady)}. A --config says which pools are elastic.")
    unlabelled = (life for life in lives if not from_nodes.labelled_type(faces[life.node.id]))
    if guessed := {life.machine.type for life in unlabelled if not estate.stated(life.pool).machine_type}:
        notes.append(f"Nodes with no label for their machine type are priced as {_some(guessed)}.")
    if not config and not any(life.machine.spot for life in lives):
        notes.append("No node is labelled as Spot, so all are priced on demand.")
    return Inventory(whole, lives, dropped, notes)


def _flagged(past: History) -> list[Pool]:
    pools: dict[str, Pool] = {}
    for name, value in autoscaler.flags_in(past.autoscaler.words if past.autoscaler else ()):
        try:
            least, most, url = value.split(":", 2)
            if name == "nodes" and 0 <= int(least) <= min(int(most), NO_MAX):
                mig = parse_mig(url)
                key = mig.id if mig.name in pools else mig.name
                scales = int(least) < int(most)
                pools[key] = _pool(key, scales, [mig], int(least) * scales, int(most) * scales)
        except ValueError:
            continue
    return list(pools.values())


def _pool(name: str, elastic: bool, migs: Sequence[Mig], least: int, most: int) -> Pool:
    """Unchecked, since a label's value need not be a name that a configuration allows."""
    kind = "elastic" if elastic else "fixed"
    return Pool.model_construct(name=name, kind=kind, migs=tuple(migs), min=least, max=most)  # type: ignore[arg-type]


def _size_varies(nodes: Sequence[history.Node], past: History) -> bool:
    """For over a fiftieth of the time, so that an upgrade or a repair does not count."""
    steps = [(max(node.created, past.start), 1) for node in nodes]
    steps += [(min(node.ended, past.end), -1) for node in nodes if node.ended is not None]
    spent, size = Counter[int](), 0
    for (since, step), (until, _) in itertools.pairwise([(past.start, 0), *sorted(steps), (past.end, 0)]):
        size += step
        spent[size] += until - since  # type: ignore[assignment]
    return max(spent.values()) < 0.98 * (past.end - past.start)


def _machine(node: Node, pool: Pool, prices: Prices) -> Machine:
    stated = estate.stated(pool)
    spot = stated.spot or from_nodes.is_spot(node)
    found = from_nodes.machine(node, spot, stated, prices, autoscaler.Settings())
    price = estate.stated_price(pool) if stated.machine_type in (None, found.type) else None
    return replace(found, price=price, estimated=()) if price else found


def _some(names: frozenset[str] | set[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:6]) + f" and {len(listed) - 6:,} more" * (len(listed) > 6)


def estate_of(past: History, found: Inventory, fixed: Mapping[str, int], timing: Timing) -> Estate:
    """A pool has the machines that it really had, unless the configuration names another or none ran.

    Raises ValueError if `fixed` names a pool that is not fixed.
    """
    config, by_pool = found.config, defaultdict[str, list[Life]](list)
    for life in found.lives:
        by_pool[life.pool.name].append(life)
    seen = {
        pool.name: lives
        for pool in config.pools
        if (lives := by_pool[pool.name])
        and estate.stated(pool).machine_type in (None, *(life.machine.type for life in lives))
    }
    estate.check_fixed(config, fixed)
    sizes = {p.name: _mean_size(by_pool[p.name], past) for p in config.pools if by_pool[p.name]} | dict(fixed)
    groups, changes, notes = list[Group](), list[tuple[float, Group]](), list[str]()
    for pool in config.pools:
        if pool.name not in seen:
            groups += estate.groups_of(config, pool, sizes.get(pool.name), notes)
        elif pool.elastic or pool.name in fixed:
            places = [(mig.id, mig.location) for mig in pool.migs] or [(pool.name, seen[pool.name][0].zone)]
            for number, alike in enumerate(_generations(seen[pool.name])[0 if pool.elastic else -1 :]):
                for index, (id_, zone) in enumerate(places):
                    share = 0 if pool.elastic else len(range(index, fixed[pool.name], len(places)))
                    group = Group(id_, pool.name, pool.elastic, zone, _typical(alike, zone), share)
                    if number:
                        changes.append((alike[0].node.created - timing.boot - 1, group))
                    else:
                        groups.append(group)
        else:
            groups += _fixed_groups(seen[pool.name], past)
    groups = [estate.labelled(group) for group in groups]
    return replace(
        estate.assemble(config, groups, notes),
        timing=timing,
        changes=tuple((time, estate.labelled(group)) for time, group in changes),
        daemons=_daemons(past, found.lives, groups),
        warm_up=_warm_up(found.lives, past),
    )


def _mean_size(lives: Sequence[Life], past: History) -> int:
    return round(sum(life.end - life.start for life in lives) / (past.end - past.start))


def _generations(lives: Sequence[Life]) -> list[list[Life]]:
    """One run of nodes for each instance template. Of machine types that ran mixed, the commonest alone."""
    runs = [list(run) for _, run in itertools.groupby(lives, lambda life: life.machine.type)]
    types = Counter(life.machine.type for life in lives)
    if len(runs) <= len(types) + 1:
        return runs
    return [[life for life in lives if life.machine.type == types.most_common(1)[0][0]]]


def _typical(lives: Sequence[Life], zone: str) -> Machine:
    """The newest that had its GPUs, in another zone, with the labels and taints that most of them had."""
    newest = max(lives, key=lambda life: (life.machine.allocatable.gpu, life.node.created)).machine
    labels = Counter(
        (key, zone if value == life.zone else value)
        for life in lives
        for key, value in life.machine.labels.items()
    )
    taints = Counter(taint for life in lives for taint in life.machine.taints)
    return replace(
        newest,
        labels={key: value for (key, value), count in labels.items() if 2 * count > len(lives)},
        taints=tuple(taint for taint, count in taints.items() if 2 * count > len(lives)),
    )


def _fixed_groups(lives: Sequence[Life], past: History) -> Iterator[Group]:
    alike = defaultdict[object, list[Life]](list)
    for life in lives:
        alike[life.zone, life.machine.type, life.machine.taints].append(life)
    for number, each in enumerate(alike.values()):
        pool, zone = each[0].pool.name, each[0].zone
        yield Group(
            f"{zone}/{pool}/{number}", pool, False, zone, _typical(each, zone), _mean_size(each, past)
        )


def _daemons(past: History, lives: Sequence[Life], groups: Sequence[Group]) -> dict[str, Resources]:
    """By pool, what the DaemonSets and static pods on most of its nodes ask for.

    A pool with no node in the history gets those that run on most of all nodes, and that select it.
    """
    pools = {life.node.name: life.pool.name for life in lives}
    hosts, newest = defaultdict[object, set[str]](set), dict[tuple[object, str], PodTemplate]()
    for pod in sorted(past.pods, key=lambda pod: pod.created):
        if (template := past.templates[pod.template]).per_node and pod.node in pools:
            daemon = template.workload or (template.namespace, pod.name.removesuffix(f"-{pod.node}"))
            hosts[daemon].add(pod.node)
            newest[daemon, pools[pod.node]] = newest[daemon, ""] = template
    sizes, found = Counter(pools.values()), {}
    spread = {daemon: Counter(map(pools.__getitem__, names)) for daemon, names in hosts.items()}
    for group in groups:
        assert group.machine is not None
        if sizes[group.pool]:
            ours = [
                newest[d, group.pool] for d, on in spread.items() if 2 * on[group.pool] > sizes[group.pool]
            ]
        else:
            common = (newest[daemon, ""] for daemon, names in hosts.items() if 2 * len(names) > len(pools))
            labels = {**group.machine.labels, HOST_LABEL: ""}
            ours = [each for each in common if selects(each.node_terms, labels)]
        found[group.pool] = total([each.requests for each in ours])._replace(storage=0)
    return {pool: asked for pool, asked in found.items() if asked != NOTHING}


def _warm_up(lives: Sequence[Life], past: History) -> dict[str, float]:
    """By pool, the usual time from registration until a node takes pods. The empty name has that of all."""
    times = defaultdict[str, list[float]](list)
    for life in lives:
        if life.node.ready is not None and life.node.created >= past.start:
            for name in (life.pool.name, ""):
                times[name].append(max(0.0, life.node.ready - life.node.created))
    return {name: statistics.median(each) for name, each in times.items()}
