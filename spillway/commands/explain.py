"""`spillway explain`"""

from pathlib import Path

import click
import msgspec

from fleet.core.quantity import show_seconds
from spillway import answer_text, answers, remote, report, terminal
from spillway.commands.status import show_standbys
from spillway.terminal import counted, dollars, faint, good, say, strong

SHOWN_NODES = 20
_KINDS = ("", "node", "pool", "headroom")


@click.command("explain")
@click.argument("name", required=False)
@remote.options
@click.option(
    "--last", type=click.IntRange(1), default=1, show_default=True, help="How many choices to show."
)
@terminal.json_option
def command(name: str | None, url: str | None, path: Path | None, last: int, as_json: bool) -> None:
    """Say why a pool was chosen, why a node stays or went, and why a pod waits or moved.

    NAME is NAMESPACE/POD, a node, a pool, a MIG or a headroom entry; write node/NAME, pool/NAME or pod/NAME
    if it could be several. Without it, shows the latest scale-up and why each elastic node stays.

    Exits with 1 if nothing has that name, and 3 if Spillway does not answer.
    """
    url = remote.locate(url, path)
    status = remote.fetch(url, "status", report.Status)
    homes = {group.id: f"pool/{pool.name}" for pool in status.pools for group in pool.groups}
    asked = (name or "").strip()
    prefix, _, name = homes.get(asked, asked).rpartition("/")
    kind = prefix.removesuffix("s")
    named = kind in _KINDS and kind != "node"
    pools = [pool for pool in status.pools if pool.name == name and named]
    standbys = [each for each in status.standbys if not asked or (each.name == name and named)]
    if asked and not pools and not standbys:
        if not (name and _explain_one(url, prefix, name, status, as_json)):
            hint = "`spillway status --nodes` lists the nodes, and a pod is named as NAMESPACE/POD"
            if status.pending_pods is None:
                hint = (
                    "its first plan is not made yet"
                    if status.pulse.watching
                    else "Spillway watches no cluster"
                )
            raise click.ClickException(f"no node, pool or pod is named {asked!r}; {hint}")
        return

    decisions: list[report.DecisionReport] = []
    nodes: list[report.NodeReport] = []
    if pools or not name:
        decisions = remote.fetch(url, "decisions", report.Decisions, pool=name, last=str(last)).decisions
        nodes = remote.fetch(
            url, "nodes", report.Nodes, pool=name, kind="" if name else "elastic", causes="1"
        ).nodes
    if as_json:
        found = {"pools": pools, "decisions": decisions, "nodes": nodes, "standbys": standbys}
        terminal.print_json(msgspec.to_builtins(found))
        return
    for pool in pools:
        _show_pool(pool)
    for index, decision in enumerate(decisions):
        if index:
            say()
        _show_decision(decision, status.at)
    if not decisions and (not name or any(pool.kind == "elastic" for pool in pools)):
        say(f"The autoscaler has not offered {name or 'any pool'} for a scale-up lately.")
    if nodes:
        terminal.heading("Why its nodes are there" if name else "Why the elastic nodes are there")
        show_reasons(nodes, "name one, or see them all with --json")
    if standbys:
        terminal.heading("Kept ready")
        show_standbys(standbys)


def _explain_one(url: str, prefix: str, name: str, status: report.Status, as_json: bool) -> bool:
    """A prefix may be a kind, as kubectl prints it, or a namespace, which may be named like a kind."""
    if prefix.removesuffix("s") in _KINDS and _explain_node(url, name, status, as_json):
        return True
    head, _, namespace = prefix.partition("/")
    places = (namespace,) if head in ("pod", "pods") else ()
    return any(_explain_pod(url, each, name, status, as_json) for each in (prefix, *places))


def _explain_pod(url: str, namespace: str, name: str, status: report.Status, as_json: bool) -> bool:
    found = remote.fetch(url, "pods", answers.Pods, namespace=namespace, name=name)
    if len(found.pods) > 1:
        names = terminal.harmless(terminal.some(pod.name for pod in found.pods))
        raise click.ClickException(f"several pods are named {name!r}; give one of {names}")
    for pod in found.pods:
        if as_json:
            terminal.print_json(msgspec.to_builtins(pod))
        else:
            answer_text.show_pod(pod, found.at, status.pulse)
    return bool(found.pods)


def _explain_node(url: str, name: str, status: report.Status, as_json: bool) -> bool:
    if nodes := remote.fetch(url, "nodes", report.Nodes, name=name, causes="1").nodes:
        _show_node(nodes[0], status, as_json)
        return True
    gone = remote.fetch(url, "gone", answers.Gone, name=name)
    if (departure := gone.departure) and as_json:
        cause = departure.cause
        outline = {"name": name, "pool": departure.pool, "state": "gone", "code": cause.code}
        terminal.print_json(outline | {"reason": cause.reason} | msgspec.to_builtins(gone))
    elif departure:
        answer_text.show_gone(departure, gone.moves, gone.at)
    return departure is not None


def _show_node(node: report.NodeReport, status: report.Status, as_json: bool) -> None:
    if as_json:
        terminal.print_json(msgspec.to_builtins(node))
        return
    say(strong(node.name), "  ", node.state or node.code)
    terminal.item(" ", f"{node.code}: {node.reason}" if node.state else node.reason)
    if node.state == "released" and (status.pulse.dry_run or not status.pulse.active):
        why = "this is a dry run" if status.pulse.dry_run else "no autoscaler is calling this replica"
        terminal.item(terminal.wary("!"), f"Nothing will come of that, as {why}.")
    say()
    facts = {
        "Pool": f"{node.pool} ({node.group})" if node.group else node.pool or "none",
        "Age": show_seconds(node.age) + ("" if node.ready else ", not Ready"),
        "Cost": f"{dollars(node.cost)}/h" if node.cost else "",
        "Prepaid": f"{dollars(node.prepaid)}/h of that, which its removal would not save"
        * bool(node.prepaid),
        "Pods": f"{node.pods}, besides DaemonSets and placeholders",
        "Requested": _in_words(node.requested),
        "Used": _in_words(node.used),
        "Taints": ", ".join(node.taints),
    }
    terminal.facts(facts)


def _in_words(shares: report.Shares | None) -> str:
    return f"{shares.cpu:.0%} of CPU, {shares.memory:.0%} of memory" if shares else ""


def _show_pool(pool: report.PoolReport) -> None:
    bounds = f"within {pool.min} to {pool.max}" if pool.kind == "elastic" else "fixed, so never resized"
    say(strong(pool.name), f"  {counted(pool.target, 'node')}, {bounds}")
    for group in pool.groups if pool.kind == "elastic" else ():
        room = f"may grow by {group.max - group.target}" if group.max > group.target else "cannot grow"
        terminal.item("·", f"{group.id} has {group.target} and {room}: {group.max_reason}")
    say()


def _show_decision(decision: report.DecisionReport, now: float) -> None:
    title = f"Chose {decision.group}" if decision.group else "Chose nothing"
    say(strong(title), faint(f"  {show_seconds(max(0, now - decision.at))} ago"))
    terminal.item(" ", decision.reason)
    say()
    columns = (
        "",
        "option",
        "pool",
        ">nodes",
        ">pods",
        ">cost/h",
        ">+ pods left",
        ">- spare room",
        ">= total",
        "",
    )
    terminal.table(columns, [_option_row(option, decision) for option in decision.options])


def _option_row(option: report.OptionReport, decision: report.DecisionReport) -> tuple[str, ...]:
    figures = (option.cost, option.left_out, option.credit, option.total)
    cells = (option.group, option.pool, str(option.nodes), str(option.pods))
    cells += tuple(f"${figure:.4f}" if figure else "" for figure in figures)  # type: ignore[assignment]
    if option.excluded:
        return " ", *map(faint, cells), option.excluded
    extra = option.total - decision.options[0].total
    if option.group == decision.group:
        return good("✓"), *cells, ""
    return " ", *cells, f"${extra:.4f}/h more" if extra >= 0.00005 else "a tie"


def show_reasons(nodes: list[report.NodeReport], hint: str) -> None:
    shown = sorted(nodes, key=lambda node: node.prepaid - node.cost)[:SHOWN_NODES]
    terminal.table(
        ("node", "state", ">cost/h", ">prepaid", "why"),
        [(n.name, n.state, *(dollars(x) if x else "" for x in (n.cost, n.prepaid)), n.reason) for n in shown],
    )
    if more := len(nodes) - len(shown):
        say(faint(f"and {more:,} more; {hint}"))
