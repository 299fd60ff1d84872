"""`spillway demo`: the real servers on an emulated project, narrated."""

import logging
import os
from typing import TYPE_CHECKING, Any

import click

from fleet.model.groups import Group
from spillway import terminal
from spillway.terminal import bad, counted, dollars, faint, good, wary

if TYPE_CHECKING:
    from sandbox.demo import Event


@click.command("demo")
@terminal.json_option
def command(as_json: bool) -> None:
    """Watch Spillway grow and shrink pools, with no cloud, cluster or network.

    The real provider and expander run on a Compute Engine emulator, and a stand-in for the
    cluster-autoscaler drives them over gRPC. Nothing is bought, and nothing is left behind.
    """
    # gRPC reads this as it is imported. Otherwise it may log its servers' goodbye to standard error.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    if not as_json:
        terminal.say(
            "The provider and the expander are real. Compute Engine and the autoscaler are stand-ins."
        )
    from sandbox import demo  # Google's client takes seconds to import.

    # The story tells of the stockout and the refusals, so their warnings would only repeat it.
    logging.basicConfig(level=logging.ERROR)
    events: list[Event] = []
    try:
        demo.run(events.append if as_json else _narrate)
    except demo.DemoError as error:
        raise click.ClickException(str(error)) from error
    if as_json:
        terminal.print_json([_plain(event) for event in events])
    else:
        terminal.say()
        terminal.say("Next, ", terminal.strong("spillway init"), " writes a configuration for your own MIGs.")


def _narrate(event: "Event") -> None:
    from sandbox.demo import POOLS

    groups = {group.id: group for group in event.groups}
    group = groups.get(event.group)
    nodes = f"{event.nodes} x {_machine(group)} in {group.pool}" if group else ""
    price = f"{dollars(event.nodes * _price(group))}/h" if group else ""
    match event.kind:
        case "pools":
            terminal.say()
            sizes = {pool["name"]: f"0 to {pool['max']}" for pool in POOLS if "max" in pool}
            rows = [
                (g.pool, _machine(g), sizes.get(g.pool, f"{g.target}, fixed"), f"{dollars(_price(g))}/h")
                for g in event.groups
            ]
            terminal.table(("pool", "machine", "nodes", ">each"), rows)
        case "scene":
            terminal.heading(event.text)
        case "bought":
            terminal.item(good("  buy    "), f"{nodes}, {price}")
            for score in event.scores[1:]:
                why = score.excluded or f"{dollars(score.total - event.scores[0].total)}/h more waste"
                option = f"{score.count} x {_machine(groups[score.group])} in {score.pool}"
                terminal.say(faint(f"          not {option} at {dollars(score.cost)}/h: {why}"))
        case "failed":
            terminal.item(bad("  fail   "), f"{nodes}: {event.text}; the pool is ruled out for now")
        case "refused":
            terminal.item(wary("  refuse "), event.text)
        case "returned":
            terminal.item(good("  return "), f"{nodes}, saving {price}")
        case "settled":
            waiting = f", {event.pending} pending" if event.pending else ""
            held = ", ".join(f"{g.pool} {g.target}" for g in event.groups if g.target)
            terminal.item(
                "  now    ",
                f"{counted(event.running, 'pod')} running{waiting}; nodes: {held}; "
                f"elastic cost {dollars(_elastic_cost(event))}/h",
            )


def _plain(event: "Event") -> dict[str, Any]:
    fields = {name: value for name, value in event._asdict().items() if name not in ("groups", "scores")}
    return fields | {
        "options": [score._asdict() for score in event.scores],
        "pools": {group.pool: group.target for group in event.groups},
        "elastic_cost_per_hour": _elastic_cost(event),
    }


def _machine(group: Group) -> str:
    return group.machine.type + " Spot" * group.machine.spot if group.machine else "unknown"


def _price(group: Group) -> float:
    return group.machine.price if group.machine else 0.0


def _elastic_cost(event: "Event") -> float:
    return sum(group.target * _price(group) for group in event.groups if group.elastic)
