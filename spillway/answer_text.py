"""How `explain` prints a pod, and a node that has gone."""

from datetime import UTC, datetime

from fleet.core.quantity import show_seconds
from fleet.model.journal import SURGE, Cause, Departure, MovedPod
from spillway import answers, report, terminal
from spillway.terminal import bad, counted, dollars, faint, good, say, strong, wary

SHOWN_VMS = 5


def show_pod(pod: answers.Pod, now: float, pulse: report.Pulse) -> None:
    if pod.pending:
        waited = f"pending for {_span(now - (pod.created or now))}"
        say(strong(pod.name), "  ", (bad if pod.pending.code == "no-pool" else wary)(waited))
        _show_pending(pod.pending, now, pulse)
    else:
        say(strong(pod.name), "  ", f"{pod.state} on {pod.node}" if pod.node else pod.state)
    if pod.state == "surging":
        terminal.item(
            " ", f"It goes on serving until its successor is Ready; see `spillway explain {pod.node}`."
        )
    elif pod.move:
        if pod.pending:
            say()
        _show_move(pod, pod.move, now)
    elif not pod.pending:
        terminal.item(" ", "No move of it is on record.")


def _show_pending(pending: answers.Pending, now: float, pulse: report.Pulse) -> None:
    terminal.item(" ", f"{pending.code}: {pending.reason}")
    if pending.code == "unordered" and (pulse.dry_run or not pulse.active):
        why = "this is a dry run" if pulse.dry_run else "no autoscaler is calling this replica"
        terminal.item(wary("!"), f"It orders none here, as {why}.")
    for vm in pending.coming[:SHOWN_VMS]:
        since = (
            f"was ordered {_when(vm.ordered, now)}" if vm.ordered else "was ordered before Spillway started"
        )
        joined = f", registered {_span(now - vm.registered)} ago" if vm.registered else ""
        terminal.item("·", f"{vm.name} {since}{joined}, and waits for {vm.awaits}")
    if more := pending.coming[SHOWN_VMS:]:
        say(faint(f"  and {len(more):,} more"))
    if pending.obstacles:
        say()
        terminal.table(("pool", "on", "why not"), [_obstacle_row(each) for each in pending.obstacles])


def _obstacle_row(each: answers.Obstacle) -> tuple[str, ...]:
    where = f"a new {each.machine or 'node'} of {each.group}" if each.group else counted(each.nodes, "node")
    return each.pool or faint("no pool"), where, each.reason or good("it fits")


def _show_move(pod: answers.Pod, move: MovedPod, now: float) -> None:
    done = "moved by a surge" if move.how == SURGE else "evicted"
    who = (
        "It"
        if pod.name == move.pod and pod.state in ("gone", "terminating")
        else f"It replaces {move.pod}, which"
    )
    terminal.item(" ", f"{who} was {done} {_when(move.at, now)}.")
    say()
    terminal.facts(
        {
            "From": f"{move.source} (pool {move.pool})",
            "To": _destination(move),
            "Why": f"{move.cause.code}: {move.cause.reason}",
            "Saved": _saving(move.cause, pod.departure),
            "Gap": f"{move.workload} had no Ready pod for {_span(move.gap)}" if move.gap else "",
        }
    )


def show_gone(departure: Departure, moves: list[MovedPod], now: float) -> None:
    say(strong(departure.node), "  ", f"gone {_when(departure.gone, now)}" if departure.gone else "gone")
    terminal.item(" ", f"{departure.cause.code}: {departure.cause.reason}")
    say()
    terminal.facts(
        {
            "Pool": departure.pool or "none",
            "Machine": departure.machine,
            "Ran for": _span((departure.gone or departure.at) - departure.created),
            "Cost": f"{dollars(departure.cost)}/h" if departure.cost else "",
            "Saved": f"{dollars(departure.cause.saving)}/h" if departure.cause.saving > 0 else "",
        }
    )
    if moves:
        terminal.heading("Pods moved off it")
        rows = [(m.pod, m.how, _destination(m), _span(m.gap) if m.gap else "") for m in moves]
        terminal.table(("pod", "by", "to", ">gap"), rows)


def _destination(move: MovedPod) -> str:
    if not move.successor:
        return "no successor has been seen"
    if not move.to:
        return f"no node yet, as {move.successor}"
    return f"{move.to}, as {move.successor}" + ("" if move.ready else ", not seen Ready")


def _saving(cause: Cause, departure: Departure | None) -> str:
    if cause.saving <= 0:
        return ""
    if departure and departure.gone:
        return f"{dollars(cause.saving)}/h, with the node's other pods"
    return f"nothing yet; {dollars(cause.saving)}/h once the node has gone"


def _when(at: float, now: float) -> str:
    return f"{_span(now - at)} ago ({datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC)"


def _span(seconds: float) -> str:
    return show_seconds(seconds // 60 * 60 if seconds > 3600 else max(0, seconds))
