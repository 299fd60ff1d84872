"""`spillway doctor`"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fleet.config import Config
from fleet.model import autoscaler
from fleet.model.autoscaler import Command
from spillway import autoscalers, config_file, connect, needs, terminal
from spillway.autoscalers import Autoscaler
from spillway.checks import Finding, setup

if TYPE_CHECKING:
    from fleet.model.cluster import Cluster
    from spillway.checks.project import Reading

_MARKS = {
    "ok": terminal.good("✓"),
    "skipped": terminal.faint("-"),
    "note": "·",
    "warning": terminal.wary("!"),
    "error": terminal.bad("✗"),
}


@click.command("doctor")
@config_file.option
@click.option(
    "--ca-flags", "given", metavar="TEXT", help="The autoscaler's flags, if it does not run in a pod."
)
@click.option("--strict", is_flag=True, help="Count warnings as errors.")
@click.option(
    "--dry-run",
    is_flag=True,
    envvar="SPILLWAY_DRY_RUN",
    show_envvar=True,
    help="Check only what `serve --dry-run` needs: no right to write, and no autoscaler.",
)
@terminal.json_option
def command(path: Path, given: str | None, strict: bool, dry_run: bool, as_json: bool) -> None:
    """Check credentials, permissions, MIGs, quota, templates, workloads and the autoscaler's flags.

    Changes nothing. Permissions are those of whoever runs it, so run it where Spillway runs.

    Exits with 0 if it finds no error, 1 if it does, and 2 if the configuration is wrong.
    """
    found: list[tuple[str, Finding]] = []
    for area, check in _Examination(config_file.load(path), given, dry_run).checks().items():
        for index, finding in enumerate(dict.fromkeys(check())):
            found.append((area, finding))
            if not as_json:
                _show(area if index == 0 else "", finding)
    levels = Counter(finding.level for _, finding in found)
    if as_json:
        findings = [{"area": area} | finding._asdict() for area, finding in found]
        terminal.print_json({"errors": levels["error"], "warnings": levels["warning"], "findings": findings})
    else:
        counts = [terminal.counted(levels[level], level) for level in ("error", "warning") if levels[level]]
        terminal.heading(f"Found {' and '.join(counts) or 'nothing wrong'}.")
    raise click.exceptions.Exit(int(bool(levels["error"] or (strict and levels["warning"]))))


def _show(area: str, finding: Finding) -> None:
    if area:
        terminal.heading(area)
    terminal.item(_MARKS[finding.level], finding.message)
    if finding.remedy:
        terminal.item(terminal.faint("  →"), finding.remedy)


def _failed(error: click.ClickException) -> Finding:
    problem, _, remedy = error.message.rpartition("; ")
    return Finding("error", problem, remedy)


class _Examination:
    """Later checks use what earlier ones read. One that cannot be made never stops the others."""

    def __init__(self, config: Config, given_flags: str | None, dry_run: bool) -> None:
        self._config, self._given_flags, self._dry_run = config, given_flags, dry_run
        self._watching = needs.has_cluster(config)
        self._readings: list[Reading] = []
        self._pods: list[Autoscaler] = []
        self._seen: Cluster | None = None

    def checks(self) -> dict[str, Callable[[], Iterator[Finding]]]:
        return {
            "Configuration": lambda: setup.settings(self._config, self._watching),
            "Compute Engine": self._project,
            "Cluster": self._cluster,
            "Workloads": self._workloads,
            "Autoscaler": self._autoscaler,
        }

    def _project(self) -> Iterator[Finding]:
        from provider.compute import Denied, GceError
        from spillway.checks import prepaid, project, quota

        config = self._config
        try:
            gce = connect.compute(config.project, config.gce.endpoint)
            self._readings = project.read(gce, config)
        except click.ClickException as error:
            yield _failed(error)
        except GceError as error:
            remedy = project.GRANT if isinstance(error, Denied) else "check the project's id and the network"
            yield Finding("error", f"the MIGs of {config.project} cannot be listed: {error}", remedy)
        else:
            yield from project.access(gce, config, self._readings)
            yield from project.migs(config, self._readings)
            yield from project.stale(self._readings)
            yield from quota.check(gce, self._readings)
            yield from prepaid.check(gce, config, self._readings, time.time())

    def _cluster(self) -> Iterator[Finding]:
        if not self._watching:
            yield Finding(
                "skipped", "none is configured", "set kubernetes.kubeconfig, or run this in the pod"
            )
            return
        from controllers.kube import KubeError
        from controllers.view import read_cluster
        from spillway.checks import cluster, nodes

        try:
            kube = connect.cluster(self._config.kubernetes)
            yield from cluster.permissions(kube, self._config, self._dry_run)
            seen = self._seen = read_cluster(kube)
            self._pods = list(autoscalers.pods(kube))
        except click.ClickException as error:
            yield _failed(error)
        except KubeError as error:
            remedy = (
                "grant what is missing" if error.status == 403 else "check the kubeconfig and the network"
            )
            yield Finding("error", f"the cluster cannot be read: {error}", remedy)
        else:
            if self._readings or not any(pool.migs for pool in self._config.pools):
                flagged = [autoscaler.settings(each.command) for each in (*self._autoscalers(), *self._pods)]
                yield from nodes.check(self._config, seen, self._readings, flagged)
            if self._config.load:
                yield from cluster.usage(kube, self._config.load, seen)

    def _workloads(self) -> Iterator[Finding]:
        if self._seen is None:
            return
        from fleet.model.snapshot import Snapshot
        from spillway.checks import project, workloads

        groups = project.groups_of(self._config, self._readings)
        if len(groups) < sum(len(pool.migs) for pool in self._config.pools):
            yield Finding("skipped", "the nodes' pools are not known until every MIG can be read")
        else:
            yield from workloads.check(Snapshot(self._config, groups, self._seen, time.time()))

    def _autoscalers(self) -> list[Autoscaler]:
        """Those that Spillway runs beside, or would. The pods that a dry run sees are another install's."""
        stated = Command(self._config.autoscaler.version, self._config.autoscaler.flags)
        if self._given_flags is not None:
            stated = Command(words=tuple(self._given_flags.split()))
        elif self._pods and not self._dry_run:
            return self._pods
        return [] if stated.words is None else [Autoscaler("", "the autoscaler", stated)]

    def _autoscaler(self) -> Iterator[Finding]:
        if found := self._autoscalers():
            for each in found:
                version = each.command.version
                yield from setup.autoscaler(self._config, each.pod, version, each.flags, self._watching)
        elif self._dry_run:
            yield Finding("skipped", "a dry run needs none")
        else:
            yield Finding("skipped", "no autoscaler pod is in sight", "give its flags with --ca-flags")
