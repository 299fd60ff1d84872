"""Which nodes are fixed and which elastic, what each costs, and what more could be bought."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from fleet.catalog import from_nodes
from fleet.catalog.machines import offline_machine
from fleet.config import Autoscaler, Config
from fleet.config.migs import Mig
from fleet.config.pools import Pool
from fleet.model import autoscaler
from fleet.model.groups import Group, Machine
from fleet.model.nodes import Node
from spillway import draft
from spillway.assess.reading import Reading
from spillway.terminal import BadInput, counted, some

NO_MAX = 100_000


class Listed(NamedTuple):
    """What Compute Engine says of a MIG."""

    members: frozenset[str]
    machine: Machine | None
    problem: str = ""


class Choices(NamedTuple):
    """Patterns, each of a pool's or a node's name, or a label as key=value."""

    fixed: Sequence[str] = ()
    spot: Sequence[str] = ()


class Inventory(NamedTuple):
    config: Config
    groups: list[Group]
    machines: dict[str, Machine]
    """By node name. A node on another cloud has none."""
    basis: str
    """Why those nodes are taken to be elastic."""
    notes: list[str]


def identity(node: Node) -> str:
    """What a group knows it by."""
    return node.provider_id if from_nodes.project_of(node) else node.name


def infer(reading: Reading, choices: Choices) -> Inventory:
    """With no configuration: by the autoscaler's --nodes flags if they are in sight, else by labels."""
    nodes = _nodes(reading, choices)
    flagged = _flagged(reading)
    homes = from_nodes.homes_by_name(nodes, flagged)
    pools = {pool.name: pool for pool in flagged if homes}
    members = defaultdict[str, list[Node]](list)
    # Where only a part of a pool is fixed, the rest keeps its name.
    for node in sorted(nodes, key=lambda node: _matches(node, choices.fixed)):
        fixed = from_nodes.is_control_plane(node) or _matches(node, choices.fixed) or bool(homes)
        name = from_nodes.pool_name(node)
        if node.name in homes and not _matches(node, choices.fixed):
            name = homes[node.name][0].name
        else:
            kind = "fixed" if fixed else "elastic"
            name += f" ({kind})" * (name in pools and pools[name].kind != kind)
            if name not in pools:
                pools[name] = _pool(name, kind, Mig(from_nodes.zone_of(node), name), 0, NO_MAX)
        members[name].append(node)
    project = next(filter(None, map(from_nodes.project_of, nodes)), "")
    config = _with_autoscaler(Config.model_construct(project=project, pools=tuple(pools.values())), reading)
    own = {n.name: _machine(n, config, pools[name], choices) for name, ns in members.items() for n in ns}
    groups = []
    for name, inside in members.items():
        alike = defaultdict[object, list[Node]](list)
        for node in inside:
            of = own[node.name]
            alike[from_nodes.zone_of(node), of.type, of.price, frozenset(of.taints)].append(node)
        for number, each in enumerate(alike.values(), 1):
            zone = from_nodes.zone_of(each[0])
            groups.append(
                _group(
                    f"{zone}/{name}/{number}",
                    pools[name],
                    zone,
                    each,
                    own,
                    from_nodes.next_machine(each, own),
                )
            )
    if homes:
        basis = (
            "The MIGs in the autoscaler's --nodes flags are elastic within those bounds; the rest is fixed."
        )
    else:
        workers = "Each remaining worker" if choices.fixed else "Nothing says otherwise, so every worker"
        basis = f"{workers} is taken to be elastic, with no minimum. Name others with --fixed, or --config."
    notes = ["Only machines like those that run now are bought, and only in the zones where they do."]
    return Inventory(config, groups, own, basis, [*notes, *_guesses(nodes, own)])


def configured(
    reading: Reading, choices: Choices, config: Config, listed: Mapping[str, Listed] | None
) -> Inventory:
    """`listed` has each MIG by its id. With none, nodes are matched to MIGs by their names."""
    nodes, config = _nodes(reading, choices), _with_autoscaler(config, reading)
    homes = from_nodes.homes_by_name(nodes, config.pools) if listed is None else {}
    groups, own, notes, guessed = [], dict[str, Machine](), [], list[Node]()
    for pool, mig in [(each, mig) for each in config.pools for mig in each.migs]:
        if listed is None:
            inside = [node for node in nodes if homes.get(node.name, (None, None))[1] == mig]
            own |= {node.name: _machine(node, config, pool, choices) for node in inside}
            stated = offline_machine(config, pool, mig.location) if pool.template.machine_type else None
            next_, problem = from_nodes.next_machine(inside, own) if inside else stated, ""
            guessed += inside
        else:
            members, next_, problem = listed[mig.id]
            inside = [node for node in nodes if node.provider_id in members]
            for node in inside:
                labelled = from_nodes.labelled_type(node)
                if next_ and (not labelled or labelled.name == next_.type):
                    own[node.name] = next_
                else:  # It is of an earlier template.
                    spot = Choices(spot=["*"] * bool(next_ and next_.spot))
                    own[node.name] = _machine(node, config, pool.model_copy(update={"price": None}), spot)
        if pool.elastic and not next_:
            notes.append(f"{mig.id} has no node to go by, so nothing is bought from it.")
        zone = mig.location if not mig.regional else next(map(from_nodes.zone_of, inside), "")
        groups.append(replace(_group(mig.id, pool, zone, inside, own, next_), problem=problem))
    if not own and any(pool.migs for pool in config.pools) and listed is None:
        notes.append("No node's name matches a MIG's. Leave out --offline, so that the MIGs are read.")
    for node in [node for node in nodes if node.name not in own]:
        pool = config.pool_selecting(node.labels) or Pool.model_construct(name="", kind="fixed")
        own[node.name] = _machine(node, config, pool, choices)
        guessed.append(node)
    basis = "The configuration says which pools are elastic."
    basis += " Nodes were matched to its MIGs by name." * (listed is None)
    return Inventory(config, groups, own, basis, [*notes, *_guesses(guessed, own)])


def _nodes(reading: Reading, choices: Choices) -> list[Node]:
    nodes = [info.node for _, info in sorted(reading.cluster.nodes.items())]
    if not (ours := [node for node in nodes if not from_nodes.is_elsewhere(node)]):
        raise BadInput("the cluster has no node on Compute Engine, whose prices are all that Spillway knows")
    for pattern in (*choices.fixed, *choices.spot):
        if not any(_matches(node, [pattern]) for node in ours):
            pools = some(set(map(from_nodes.pool_name, ours)))
            raise BadInput(f"no pool, node or label matches {pattern!r}; the pools are {pools}")
    return ours


def _matches(node: Node, patterns: Sequence[str]) -> bool:
    if not patterns:
        return False
    names = node.name, from_nodes.pool_name(node), *(f"{key}={value}" for key, value in node.labels.items())
    return any(
        fnmatchcase(n, pattern) for pattern in patterns for n in names if ("=" in n) == ("=" in pattern)
    )


def _pool(name: str, kind: str, mig: Mig, least: int, most: int) -> Pool:
    """Unchecked, since a label's value need not be a name that a configuration allows."""
    return Pool.model_construct(name=name, kind=kind, migs=(mig,), min=least, max=most)  # type: ignore[arg-type]


def _flagged(reading: Reading) -> list[Pool]:
    try:
        flags = autoscaler.flags_in(reading.autoscaler.words or ())
        drafts = draft.named_apart([draft.from_flag(value) for name, value in flags if name == "nodes"])
    except ValueError:
        return []
    return [_pool(each.name, each.kind, each.migs[0], each.min, each.max) for each in drafts]


def _with_autoscaler(config: Config, reading: Reading) -> Config:
    """Spillway's autoscaler is taken to keep the present one's rules for draining."""
    stated, seen = config.autoscaler, reading.autoscaler
    version = stated.version or (seen.version if re.match(r"v?1\.[0-9]", seen.version) else "")
    flags = seen.words if stated.flags is None else stated.flags
    return config.model_copy(update={"autoscaler": Autoscaler.model_construct(version=version, flags=flags)})


def _machine(node: Node, config: Config, pool: Pool, choices: Choices) -> Machine:
    settings = autoscaler.settings(autoscaler.Command(config.autoscaler.version, config.autoscaler.flags))
    spot = pool.template.spot or from_nodes.is_spot(node) or _matches(node, choices.spot)
    found = from_nodes.machine(node, spot, pool.template, config.prices, settings)
    return replace(found, price=pool.price, estimated=()) if pool.price else found


def _group(
    id_: str, pool: Pool, zone: str, nodes: Sequence[Node], own: Mapping[str, Machine], next_: Machine | None
) -> Group:
    each = {identity(node): own[node.name] for node in nodes}
    unlike = {
        k: of for k, of in each.items() if not next_ or (of.type, of.price) != (next_.type, next_.price)
    }
    return Group(id_, pool.name, pool.elastic, zone, next_, len(each), frozenset(each), machines=unlike)


def _guesses(nodes: Sequence[Node], own: Mapping[str, Machine]) -> Iterator[str]:
    def these(found: list[str]) -> str:
        return f"{counted(len(found), 'node')} ({some(found)})"

    if found := [node.name for node in nodes if not from_nodes.labelled_type(node)]:
        types = some({own[name].type for name in found})
        yield f"No label gives a known machine type for {these(found)}. Taken to be {types}."
    if found := [node.name for node in nodes if not from_nodes.zone_of(node)]:
        yield f"No zone is given for {these(found)}. Priced as in us-central1."
    if found := [
        n.name for n in nodes if own[n.name].gpu_type == from_nodes.USUAL_GPU != from_nodes.labelled_gpu(n)
    ]:
        yield f"No label gives the GPU of {these(found)}. Priced as {from_nodes.USUAL_GPU}."
    silent = [
        node for node in nodes if not any(key.startswith("cloud.google.com/gke-") for key in node.labels)
    ]
    if silent and not any(own[node.name].spot for node in silent):
        yield "No node is labelled as Spot, so all are priced on demand. Name any that are with --spot."
    if keys := {key for node in nodes for key in own[node.name].estimated}:
        yield f"Some prices are estimates. A configuration can state them, as {some(keys)}."
