"""`spillway replace`"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fleet.core import marks
from spillway import operate
from spillway.terminal import BadInput, some

if TYPE_CHECKING:
    from controllers.kube import Kube

_NODE = re.compile(r"(?:nodes?/)?([a-z0-9][-a-z0-9.]{0,252})")


@click.command("replace")
@click.argument("nodes", metavar="NODE...", nargs=-1, required=True)
@click.option("--cancel", is_flag=True, help="Withdraw the request.")
@operate.options
def command(
    nodes: tuple[str, ...], cancel: bool, path: Path, kubeconfig: str | None, context: str | None
) -> None:
    """Ask for elastic nodes to be replaced, each once its pods can move with no gap.

    It returns at once. Exits with 1 if the cluster cannot be written to, and with 2, having changed nothing,
    if a node is not one that Spillway can replace.
    """
    from controllers.node_marks import node_path

    names = list(dict.fromkeys(map(_name, nodes)))
    with operate.cluster(path, kubeconfig, context) as kube:
        for name in names:
            _check(kube, name, cancel)
        for name in names:
            kube.patch(
                node_path(name), {"metadata": {"annotations": {marks.REPLACE: None if cancel else "true"}}}
            )
    if cancel:
        operate.done(kube, f"Withdrew any request to replace {some(names)}.")
    else:
        operate.done(kube, f"Asked for {some(names)} to be replaced. `spillway status` shows the progress.")


def _name(text: str) -> str:
    if not (found := _NODE.fullmatch(text.strip())):
        raise BadInput(f"{text[:80]!r} is not a node's name; `spillway status --nodes` lists them")
    return found[1]


def _check(kube: "Kube", name: str, cancel: bool) -> None:
    from controllers.view import NODES
    from controllers.wire import Marked

    node = next(kube.list(NODES.path, Marked, fieldSelector=f"metadata.name={name}"), None)
    if node is None:
        raise BadInput(f"the cluster has no node {name}; `spillway status --nodes` lists them")
    if not cancel and marks.STATE not in node.metadata.annotations:
        why = "it is not elastic, someone has annotated it scale-down-disabled, or nothing holds nodes"
        raise BadInput(f"Spillway cannot replace {name}: {why}; `spillway explain node {name}` says which")
