"""`spillway status`"""

import math
from collections import defaultdict
from pathlib import Path

import click
import msgspec

from fleet.catalog.price_table import BUILT_IN, CATALOG, HOURS_A_MONTH
from fleet.core.moments import show_pause, show_time
from fleet.core.quantity import show_seconds
from spillway import remote, report, terminal
from spillway.terminal import bad, counted, dollars, faint, good, say, some, strong, wary

_PRICE_SOURCES = {BUILT_IN: "built-in list prices", CATALOG: "the Cloud Billing Catalog's"}
_SHARES = (">req cpu/mem", ">use cpu/mem")
_MOST_DUE = 20


@click.command("status")
@remote.options
@click.option("--nodes", "with_nodes", is_flag=True, help="List every node too.")
@click.option("--pool", help="List the nodes of this pool only.")
@terminal.json_option
def command(url: str | None, path: Path | None, with_nodes: bool, pool: str | None, as_json: bool) -> None:
    """Show a running Spillway's pools, cost, waste and failures.

    Requests are shares of allocatable and use is a share of capacity.

    Exits with 0 if all is well, 1 if something needs attention, and 3 if Spillway does not answer.
    """
    url = remote.locate(url, path)
    status = remote.fetch(url, "status", report.Status)
    if pool and pool not in (names := [each.name for each in status.pools]):
        raise click.BadParameter(f"the pools are {', '.join(names)}", param_hint="--pool")
    nodes = remote.fetch(url, "nodes", report.Nodes, pool=pool or "") if with_nodes or pool else None
    if as_json:
        listed = {"nodes": msgspec.to_builtins(nodes.nodes)} if nodes else {}
        terminal.print_json(msgspec.to_builtins(status) | listed)
    else:
        _show(status, nodes)
    raise click.exceptions.Exit(int(bool(status.notices)))


def _show(status: report.Status, nodes: report.Nodes | None) -> None:
    _show_summary(status)
    _show_controls(status.controls)
    say()
    terminal.table(
        ("pool", "kind", "machine", ">nodes", ">ready", "bounds", ">cost/h", *_SHARES, "note"),
        [row for pool in status.pools for row in _pool_rows(pool)],
    )
    if status.standbys:
        terminal.heading("Kept ready")
        show_standbys(status.standbys)
    if status.controls.outdated:
        terminal.heading("Out of date")
        _show_outdated(status.controls)
    if nodes:
        terminal.heading("Nodes")
        _show_nodes(nodes)
    if status.pulse.dry_run:
        terminal.heading("Without --dry-run it would")
        for line in status.would or ["do nothing just now"]:
            terminal.item("·", line)
    if status.notices:
        terminal.heading("Needs attention")
        for notice in status.notices:
            subject = "" if notice.subject in notice.message else f"{notice.subject}: "
            terminal.item(wary("!"), subject + notice.message)
        if more := sum(status.notice_counts.values()) - len(status.notices):
            say(faint(f"  and {more:,} more"))


def _show_summary(status: report.Status) -> None:
    pulse, bill = status.pulse, status.bill
    role = good("active") if pulse.active else wary("standing by: no autoscaler is calling")
    say(strong(status.project), "  ", wary("dry run") if pulse.dry_run else role)
    heard = [f"autoscaler {_ago(pulse.autoscaler_age)}", f"Compute Engine {_ago(pulse.gce_age)}"]
    heard.append(f"cluster {_ago(pulse.cluster_age)}" if pulse.watching else "no cluster configured")
    if pulse.load_age is not None:
        heard.append(f"load {_ago(pulse.load_age)}")
    say(faint("Last heard: " + ", ".join(heard)))
    say()
    monthly = f"  about ${bill.elastic * HOURS_A_MONTH:,.0f} a month at this rate"
    say("Elastic  ", strong(f"{dollars(bill.elastic)}/h"), faint(monthly if bill.elastic else ""))
    if bill.prepaid:
        say("Prepaid  ", f"{dollars(bill.prepaid)}/h", faint("  of that, by reservations and commitments"))
    if bill.waste is not None and bill.floor is not None and bill.elastic:
        against = f"  {bill.waste / bill.elastic:.0%} of it; a perfect fit would cost {dollars(bill.floor)}/h"
        say("Waste    ", strong(f"{dollars(bill.waste)}/h"), faint(against))
    if hint := status.pool_hint:
        kind = f"a pool of {hint.machine_type}{' Spot' * hint.spot}, otherwise like {hint.like},"
        saving = f"about {hint.share:.0%}, ${hint.saving * HOURS_A_MONTH:,.0f} a month"
        period = show_seconds(round(hint.period / 600) * 600)
        basis = f"  estimated over {period}; check it with `spillway recommend`"
        say("Hint     ", f"{kind} would save ", strong(saving), faint(basis))
    if bill.fixed:
        say(f"Fixed    {dollars(bill.fixed)}/h")
    if sources := status.prices.sources:
        say("Prices   ", "; ".join(_price_source(each, alone=len(sources) == 1) for each in sources))
    if status.prices.catalog_error and any(each.date for each in sources):
        say(faint(f"         None fresher from the Cloud Billing Catalog: {status.prices.catalog_error}"))
    if status.pending_pods:
        say("Pending  ", wary(counted(status.pending_pods, "pod")))


def _show_controls(controls: report.Controls) -> None:
    if controls.spot_share is not None and controls.spot_limit is not None:
        share = f"{controls.spot_share:.0%} of the elastic cores"
        limit = faint(f"  the limit is {controls.spot_limit * 100:g}%")
        say("Spot     ", wary(share) if controls.spot_share > controls.spot_limit + 1e-9 else share, limit)
    if controls.pause:
        say("Paused   ", wary(f"no pod is moved {show_pause(controls.pause.until or math.inf)}"))
    for freeze in controls.freezes:
        off = f" off pool {freeze.pool}" if freeze.pool else ""
        until = f"until {show_time(freeze.until)}" if freeze.until else "for now"
        say(
            "Freeze   ",
            wary(f"no pod is moved{off} {until}"),
            faint(f'  "{freeze.cron}" ({freeze.timezone})'),
        )


def _show_outdated(controls: report.Controls) -> None:
    due, kept = [each for each in controls.outdated if each.due], defaultdict(list)
    for node in due[:_MOST_DUE]:
        terminal.item("·", f"{node.name}: {node.reason}")
    for node in controls.outdated[len(due) :]:
        kept[node.pool].append(node.name)
    for pool, names in kept.items():
        terminal.item(
            "·", f"pool {pool} has {counted(len(names), 'node')} on an earlier template: {some(names)}"
        )
    if more := controls.outdated_total - len(controls.outdated) + len(due[_MOST_DUE:]):
        say(faint(f"  and {more:,} more"))


def _price_source(source: report.PriceSource, alone: bool) -> str:
    words = _PRICE_SOURCES.get(source.name, "your own")
    if source.age is not None:
        days = int(source.age // 86400)
        words += f" of {source.date} ({counted(days, 'day') + ' old' if days else 'today'})"
    return words if alone else f"{words} in {counted(len(source.groups), 'group')}"


def _ago(age: float | None) -> str:
    return "never" if age is None else f"{show_seconds(age)} ago"


def _pool_rows(pool: report.PoolReport) -> list[tuple[str, ...]]:
    only = pool.groups[0] if len(pool.groups) == 1 else None
    first = (
        strong(pool.name),
        pool.kind,
        _machine(only) if only else "",
        str(pool.target),
        "" if pool.ready is None else str(pool.ready) if pool.ready >= pool.target else wary(str(pool.ready)),
        "" if pool.max is None else f"{pool.min} to {pool.max}",
        "" if pool.cost is None else dollars(pool.cost),
        show_shares(pool.requested),
        show_shares(pool.used),
        _note(only) if only else wary("at its max") if pool.target == pool.max else "",
    )
    return [first, *(() if only else map(_group_row, pool.groups))]


def _group_row(group: report.GroupReport) -> tuple[str, ...]:
    cost = "" if group.price is None else dollars(group.price * group.target)
    size = faint(str(group.target))
    return faint(f"  {group.id}"), "", _machine(group), size, "", "", faint(cost), "", "", _note(group)


def _machine(group: report.GroupReport) -> str:
    return group.machine + " spot" * group.spot


def _note(group: report.GroupReport) -> str:
    if group.problem or group.ban:
        return bad("frozen" if group.problem else "cannot grow")
    return wary("price estimated") if group.estimated else ""


def show_shares(shares: report.Shares | None) -> str:
    return f"{shares.cpu:4.0%} {shares.memory:4.0%}" if shares else ""


def show_standbys(standbys: list[report.StandbyReport]) -> None:
    terminal.table(
        ("rule", "for", ">ready", ">cost/h", "why"),
        [(s.kind, s.name, f"{s.ready} of {s.wanted}", dollars(s.cost), s.reason) for s in standbys],
    )


def _show_nodes(nodes: report.Nodes) -> None:
    if not nodes.nodes:
        say("None." if nodes.watching else "Spillway watches no cluster; set kubernetes.kubeconfig.")
        return
    rows = [
        (
            node.name if node.ready else bad(node.name),
            node.pool,
            str(node.pods),
            show_seconds(node.age // 60 * 60 if node.age > 600 else node.age),
            dollars(node.cost) if node.cost else "",
            show_shares(node.requested),
            show_shares(node.used),
            " ".join(filter(None, ("" if node.ready else "not-ready", node.state, *node.taints))),
            faint(node.code),
        )
        for node in nodes.nodes
    ]
    terminal.table(("node", "pool", ">pods", ">age", ">cost/h", *_SHARES, "marks", "why"), rows)
    if more := nodes.total - len(rows):
        say(faint(f"and {more:,} more; narrow the list with --pool"))
