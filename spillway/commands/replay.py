"""`spillway replay`"""

from datetime import UTC, datetime
from importlib.metadata import version
from typing import BinaryIO

import click
import msgspec

from fleet import planner
from spillway import dump_file, inquiry, plan_record, report, terminal
from spillway.commands.explain import show_reasons
from spillway.commands.status import show_standbys
from spillway.survey import Survey
from spillway.terminal import bad, counted, faint, good, say, strong, wary

SHOWN_DIFFERENCES = 20


@click.command("replay")
@click.argument("file", type=click.File("rb"))
@terminal.json_option
def command(file: BinaryIO, as_json: bool) -> None:
    """Plan again from a file that `spillway dump` saved. Needs no cluster, cloud or configuration.

    Exits with 0 if the plan is the one that the instance made, 1 if not, and 2 if the file is unusable.
    """
    source = getattr(file, "name", "<stdin>")
    try:
        dump = dump_file.read(file)
    except (dump_file.BadDump, OSError) as error:
        raise terminal.BadInput(f"{source}: {error}") from None
    try:
        made = datetime.fromtimestamp(dump.snapshot.now, UTC)
        seen = Survey(dump.snapshot, planner.plan(dump.snapshot, dump.state)[0])
    except Exception as error:
        # The instance did plan from these inputs, and types alone do not show every edit of them.
        remedy = f"if it is unedited, replay it with release {dump.release[:40]}, which made it"
        raise terminal.BadInput(f"{source}: planning from it fails ({error!r:.200}); {remedy}") from None
    record = plan_record.record(seen.plan)
    differences = list(plan_record.differences(dump.plan, record))
    nodes = inquiry.nodes(seen, dump.state, dump.snapshot.elastic)
    if as_json:
        verdict = {"same": not differences, "differences": differences}
        found = {"at": dump.snapshot.now, "release": dump.release, "nodes": nodes, "standbys": seen.standbys}
        terminal.print_json(verdict | msgspec.to_builtins(found) | {"plan": record})
    else:
        size = f"{counted(len(dump.snapshot.nodes), 'node')}, {counted(seen.pending_pods, 'pending pod')}"
        say(strong(dump.snapshot.config.project), f"  {made:%Y-%m-%d %H:%M:%S} UTC, {size}")
        _show_plan(seen, nodes)
        _show_verdict(differences, dump.release)
    raise click.exceptions.Exit(int(bool(differences)))


def _show_plan(seen: Survey, nodes: list[report.NodeReport]) -> None:
    if nodes:
        terminal.heading("Why the elastic nodes are there")
        show_reasons(nodes, "see them all with --json")
    if seen.standbys:
        terminal.heading("Kept ready")
        show_standbys(seen.standbys)
    orders = [f"order {counted(n, 'node')} in {group}" for group, n in seen.plan.policy.orders.items()]
    terminal.heading("The plan is to")
    for line in orders + seen.would() or ["change nothing"]:
        terminal.item("·", line)
    if seen.plan.notices:
        terminal.heading("Needs attention")
        for notice in seen.plan.notices:
            terminal.item(wary("!"), f"{notice.subject}: {notice.message}")


def _show_verdict(differences: list[str], release: str) -> None:
    say()
    if not differences:
        say(good("✓"), " This is the plan that the instance made.")
        return
    say(bad("✗"), " This is not the plan that the instance made.")
    for line in differences[:SHOWN_DIFFERENCES]:
        terminal.item("·", line)
    if more := differences[SHOWN_DIFFERENCES:]:
        say(faint(f"and {len(more):,} more; see them all with --json"))
    if release != (ours := version("spillway-autoscaler")):
        say(f"It ran release {release}, and this is {ours}.")
