"""A cluster as it stands, with its pools, for the commands that need nothing installed there."""

import gc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

import click

from fleet.config import Config
from spillway import kubeconfig as current
from spillway import terminal
from spillway.terminal import BadInput

if TYPE_CHECKING:
    from spillway.assess.pools import Inventory
    from spillway.assess.reading import Reading

T = TypeVar("T")

_OPTIONS: tuple[Callable[[Any], Any], ...] = (
    click.option(
        "--snapshot",
        "files",
        type=click.File("rb"),
        multiple=True,
        help="Read what `kubectl get nodes,pods,... -A -o json` or `-o yaml` wrote. May be repeated.",
    ),
    current.options,
    click.option(
        "--spot", multiple=True, metavar="PATTERN", help="Pools or nodes that are Spot, if no label says so."
    ),
    click.option(
        "--offline", is_flag=True, help="Read no MIG, but match nodes to the configuration's by name."
    ),
)


def options(command: T) -> T:
    """Passes the fields of `Given` as arguments."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class Given(NamedTuple):
    files: Sequence[BinaryIO]
    kubeconfig: str | None
    context: str | None
    spot: Sequence[str]
    offline: bool


def load(given: Given, stated: Config | None, fixed: Sequence[str]) -> tuple["Reading", "Inventory", str]:
    """The last is a name for where it was read from."""
    files, kubeconfig, context, spot, offline = given
    names = [str(getattr(file, "name", "<stdin>")) for file in files]
    if files and (kubeconfig or context):
        raise click.UsageError("give either --snapshot, or --kubeconfig and --context")
    if stated and fixed:
        raise click.UsageError("the configuration says which pools are fixed; leave out --fixed")

    from spillway.assess import pools

    gc.disable()  # A cluster is millions of objects, which the collector would go through again and again.
    try:
        reading, source = _saved(files, names) if files else _live(kubeconfig, context, stated)
        gc.freeze()
    finally:
        gc.enable()
    if stated and not offline:
        from spillway.assess import migs

        inventory = pools.configured(reading, pools.Choices(spot=spot), stated, migs.read(stated))
    elif stated:
        inventory = pools.configured(reading, pools.Choices(spot=spot), stated, None)
    else:
        inventory = pools.infer(reading, pools.Choices(fixed, spot))
    return reading, inventory, source


def _saved(files: Sequence[BinaryIO], names: Sequence[str]) -> tuple["Reading", str]:
    from spillway.assess import reading, saved

    objects = saved.Objects()
    for file, name in zip(files, names, strict=True):
        try:
            saved.read(file, objects)
        except (saved.BadSnapshot, OSError) as error:
            raise BadInput(f"{name}: {error}") from None
    if absent := " and no ".join(kind for kind in ("nodes", "pods") if kind not in objects):
        kinds = ",".join(("nodes", "pods", *reading.ASSUMED))
        raise BadInput(
            f"{', '.join(names)}: there are no {absent} in it; save `kubectl get {kinds} -A -o json`"
        )
    try:
        return reading.read(objects), ", ".join(Path(name).name for name in names)
    except saved.BadSnapshot as error:
        raise BadInput(f"{', '.join(names)}: {error}") from None


def _live(kubeconfig: str | None, context: str | None, stated: Config | None) -> tuple["Reading", str]:
    from controllers import kube
    from spillway.assess import reading

    path = kubeconfig or (stated and stated.kubernetes.kubeconfig and str(stated.kubernetes.kubeconfig))
    found = current.connect(path or None, context)
    try:
        return reading.read(found), context or "the cluster"
    except kube.KubeError as error:
        remedy = "check the kubeconfig and the network, or give --snapshot"
        remedy = "it has to list nodes and pods in all namespaces" if error.status == 403 else remedy
        raise click.ClickException(
            terminal.harmless(f"the cluster cannot be read: {error}; {remedy}")
        ) from None
