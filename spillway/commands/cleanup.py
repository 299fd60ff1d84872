"""`spillway cleanup`"""

import dataclasses
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from fleet.config import Config
from fleet.config.servers import Kubernetes
from fleet.core import quantity
from spillway import config_file, connect, remote, report, terminal

if TYPE_CHECKING:
    from controllers.cleanup import Cleaned
    from controllers.kube import Kube

POLL = 1.0


class StillRunning(click.ClickException):
    exit_code = 4


@click.command("cleanup")
@config_file.option
@click.option(
    "--kubeconfig", type=click.Path(path_type=Path), help="Clean this cluster, and read no configuration."
)
@click.option(
    "--wait",
    type=quantity.seconds,
    default="0s",
    metavar="DURATION",
    help="How long to wait for the autoscaler to stop, such as 2m.",
)
@click.option("--force", is_flag=True, help="Go ahead although an autoscaler seems to be running.")
@click.option("--dry-run", is_flag=True, help="Only show what would be taken off.")
@terminal.json_option
def command(
    path: Path, kubeconfig: Path | None, wait: float, force: bool, dry_run: bool, as_json: bool
) -> None:
    """Take Spillway's taints, annotations, deletion costs and placeholders off the cluster.

    Stop the autoscaler first: with its short timers, it would drain every node that loses its hold.
    No VM is touched, nor anything that someone else wrote. In a pod it needs no configuration file.

    Exits with 0 when all is gone, 1 if something is left, and 4 if the autoscaler is still running.
    """
    unnamed = click.get_current_context().get_parameter_source("path") is not ParameterSource.COMMANDLINE
    config = None if kubeconfig or (unnamed and not path.exists()) else config_file.load(path)
    kube = connect.cluster(config.kubernetes if config else Kubernetes(kubeconfig=kubeconfig))

    from controllers.cleanup import cleanup
    from controllers.kube import DryRun, KubeError

    try:
        if not (force or dry_run):
            _await_stop(config, kube, wait)
        cleaned = cleanup(DryRun(kube) if dry_run else kube)
    except KubeError as error:
        raise click.ClickException(f"{error}; it is safe to run cleanup again") from None
    if as_json:
        terminal.print_json({"dry_run": dry_run} | dataclasses.asdict(cleaned))
    else:
        _show(cleaned, dry_run)
    raise click.exceptions.Exit(int(bool(cleaned.failures)))


def _await_stop(config: Config | None, kube: "Kube", patience: float) -> None:
    deadline = time.monotonic() + patience
    sign, namespaces = _sign_of_life(config, kube, [""])
    if sign and patience:
        click.echo(terminal.harmless(f"Waiting for the autoscaler to stop: {sign}."), err=True)
    while sign:
        if time.monotonic() >= deadline:
            remedy = "it would drain nodes that lose their hold, so stop it first or use --wait"
            raise StillRunning(terminal.harmless(f"the autoscaler is still running ({sign}); {remedy}"))
        time.sleep(POLL)
        # Listing every pod of a large cluster once is enough.
        sign, namespaces = _sign_of_life(config, kube, namespaces)


def _sign_of_life(config: Config | None, kube: "Kube", namespaces: Iterable[str]) -> tuple[str, set[str]]:
    """Why an autoscaler that relies on our holds seems to run, and the namespaces in which any was seen."""
    from controllers.kube import KubeError
    from spillway import autoscalers

    found = [each for namespace in namespaces for each in autoscalers.pods(kube, namespace)]
    seen_in = {each.namespace for each in found}
    if ours := next((each for each in found if each.external), None):
        return f"pod {ours.namespace}/{ours.pod}", seen_in
    with suppress(remote.Unreachable):
        if (
            config
            and remote.fetch(f"http://{config.http.address.local}", "status", report.Status).pulse.active
        ):
            return "it is calling `spillway serve`", seen_in
    try:
        # With another provider's autoscaler in sight, the lease is that one's.
        holder = "" if found else autoscalers.leader(kube, time.time())
    except KubeError as error:
        if error.status != 403:
            raise
        holder = ""
    return holder and f"{holder} holds its lease", seen_in


def _show(cleaned: "Cleaned", dry_run: bool) -> None:
    parts = {
        "the marks on {}": (cleaned.nodes, "node"),
        "the deletion cost of {}": (cleaned.pods, "pod"),
        "{} for headroom": (cleaned.placeholders, "object"),
    }
    mark, verb = ("·", "Would remove") if dry_run else (terminal.good("✓"), "Removed")
    for phrase, (names, noun) in parts.items():
        if names:
            terminal.item(mark, f"{verb} {phrase.format(terminal.counted(len(names), noun))}.")
    for failure in cleaned.failures:
        terminal.item(terminal.bad("✗"), failure)
    if not any(dataclasses.astuple(cleaned)):
        terminal.item(terminal.good("✓"), "The cluster carries nothing of Spillway's.")
