"""A configuration with the recommended pools: the user's own file with them added, or else a first one."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import yaml

from fleet.config.migs import Mig
from fleet.core import document
from simulator import estate, trace_file
from spillway import draft
from spillway.draft import Draft
from spillway.recommend import siblings
from spillway.recommend.today import Supply, Today
from spillway.recommend.trials import Addition
from spillway.terminal import harmless

_NEWLINE = re.compile("\r\n?|\n")
_NOT_COPIED = {"name", "kind", "max", "migs", "price", "template", "observed", *siblings.NOT_INHERITED}


def extended(data: bytes, added: Sequence[Addition]) -> str:
    """A list of pools in block style gets them at its end, and every other line stays."""
    text, plain = trace_file.text_of(data), document.read(data).plain()
    stated = {pool["name"]: pool for pool in plain["pools"]}
    entries = [_entry(each, stated.get(each.like.pool.name, {})) for each in added]
    if not entries:
        return text
    newline, text = next(iter(_NEWLINE.findall(text)), "\n"), _NEWLINE.sub("\n", text)
    if (place := _end_of_pools(text)) is None:
        return _dumped(plain | {"pools": plain["pools"] + entries})
    end, column = place
    blocks = (f"\n# {_note(each)}\n{_dumped([entry])}" for each, entry in zip(added, entries, strict=True))
    lines = "\n" * (not text[:end].endswith("\n")) + textwrap.indent("".join(blocks), " " * column)
    return (text[:end] + lines + text[end:]).replace("\n", newline)


def first(today: Today, added: Sequence[Addition], peaks: Counter[str]) -> str:
    by_pool: dict[str, list[Supply]] = {}
    for supply in sorted(today.supplies, key=lambda each: -each.size):
        by_pool.setdefault(supply.pool.name, []).append(supply)
    drafts = [_draft(alike, peaks) for alike in by_pool.values()]
    drafts = [_draft([each.supply], peaks)._replace(notes=(_note(each),)) for each in added] + drafts
    named = []
    for each in draft.named_apart(drafts):
        migs = (mig if mig.name else mig._replace(name=each.name) for mig in each.migs)
        named.append(each._replace(migs=tuple(migs)))
    project = today.config.project if re.fullmatch("[a-z0-9][-a-z0-9.:]{0,99}", today.config.project) else ""
    warning = (
        "# No MIG was read. Check the project, each max, and each MIG's name, which `spillway init` lists.\n"
    )
    return warning + draft.write(project or "unknown", named[len(added) :] + named[: len(added)], {})


def _draft(alike: Sequence[Supply], peaks: Counter[str]) -> Draft:
    """A MIG that is known only by its pool's name gets an empty one."""
    pool, machine = alike[0].pool, alike[0].machine
    name = re.sub("^[^a-z]+", "", re.sub("[^a-z0-9]+", "-", pool.name.lower())).strip("-") or "pool"
    known = [mig._replace(project="") for mig in pool.migs if mig.name != pool.name]
    zones = {zone or estate.ZONE for supply in alike for zone in supply.zones}
    migs = known or [Mig(zone, "") for zone in sorted(zones)]
    size = sum(supply.size for supply in alike)
    most = siblings.bounded(pool.max, pool, max(size, pool.min, peaks[pool.name]), machine.price)
    labels = {key: value for key, value in machine.labels.items() if key != estate.POOL_LABEL}
    return Draft(
        name, pool.kind, tuple(migs), pool.min, most, (), size, machine.price, replace(machine, labels=labels)
    )


def _entry(added: Addition, like: dict[str, Any]) -> dict[str, Any]:
    """`like` is the other pool as its user wrote it."""
    supply = added.supply
    drafted = _draft([supply], Counter())._replace(name=supply.pool.name, migs=supply.pool.migs)
    entry: dict[str, Any] = yaml.safe_load(draft.write("any", [drafted], {}))["pools"][0]
    template, observed = dict(like.get("template") or {}), entry.pop("observed")
    template |= {
        key: observed[key] for key in ("cpu", "memory", "gpus") if key in template and key in observed
    }
    if labels := template.get("labels"):
        template["labels"] = {key: supply.machine.labels.get(key, value) for key, value in labels.items()}
    entry["template"] = template | entry["template"]
    if added.like.pool.price:
        entry["price"] = round(supply.machine.price, 5)
    return (
        entry | {key: value for key, value in like.items() if key not in _NOT_COPIED} | {"observed": observed}
    )


def _note(added: Addition) -> str:
    return harmless(
        f"Like {added.like.pool.name}. GKE and kOps name their own MIGs, so with them, mend `migs`."
    )


def _end_of_pools(text: str) -> tuple[int, int] | None:
    """Where the line of the last pool's last value ends, and the column of the list's dashes."""
    depth, key, column, end = 0, "", None, 0
    events: Iterable[Any] = yaml.parse(text, yaml.SafeLoader)
    for event in events:
        mark = event.end_mark
        if (
            isinstance(event, yaml.SequenceStartEvent)
            and (depth, key) == (1, "pools")
            and not event.flow_style
        ):
            column = mark.column - text.startswith("-", mark.index - 1)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if column is not None and depth == 1:
            return text.find("\n", end - 1) + 1 or len(text), column
        key = getattr(event, "value", "")
        end = mark.index if mark.index > event.start_mark.index else end
    return None


def _dumped(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, default_flow_style=None, width=math.inf)
