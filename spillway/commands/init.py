"""`spillway init`"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click

from fleet.config import Config
from spillway import config_file, connect, draft, terminal
from spillway.draft import Draft, Found

_FILE = click.Path(path_type=Path, dir_okay=False, allow_dash=True)


@click.command("init")
@click.option("--project", help="The Google Cloud project. With --nodes, by default that of the URLs.")
@click.option("--fixed", multiple=True, metavar="PATTERN", help="MIGs that are never resized, like 'base-*'.")
@click.option("--elastic", multiple=True, metavar="PATTERN", help="MIGs that Spillway may grow and shrink.")
@click.option(
    "--max",
    "most",
    type=click.IntRange(0, 100_000),
    help="Each elastic pool's max, or its present size if that is more. By default, half as many again as "
    f"it has, or up to {draft.USUAL_MAX} where that adds at most ${draft.USUAL_GROWTH_DOLLARS:g} an hour.",
)
@click.option("--nodes", multiple=True, metavar="MIN:MAX:URL", help="Convert the autoscaler's flag, offline.")
@click.option("--kubeconfig", type=_FILE, help="The cluster to steer, if Spillway will not run in a pod.")
@click.option("--endpoint", metavar="URL", help="Use an emulator of Compute Engine.")
@click.option(
    "-o", "--output", type=_FILE, default="spillway.yaml", show_default=True, help="Or - to print it."
)
@click.option("--force", is_flag=True, help="Replace the file if there is one.")
@terminal.json_option
def command(
    project: str | None,
    fixed: tuple[str, ...],
    elastic: tuple[str, ...],
    most: int | None,
    nodes: tuple[str, ...],
    kubeconfig: Path | None,
    endpoint: str | None,
    output: Path,
    force: bool,
    as_json: bool,
) -> None:
    """Write a commented configuration from a project's MIGs.

    A MIG becomes elastic only if you say so. With no pattern, all are fixed; with any, those that match
    none are written commented out. Patterns and --nodes may be repeated.

    \b
      spillway init --project acme-prod --fixed 'base-*' --elastic 'burst-*'
      spillway init --nodes=0:30:https://www.googleapis.com/compute/v1/projects/...

    Exits with 1 if the file exists or the project cannot be read.
    """
    printing = str(output) == "-"
    if nodes and (fixed or elastic):
        raise click.UsageError(
            "--nodes says all there is to say of each MIG; leave out --fixed and --elastic"
        )
    if not (printing or force) and output.exists():
        raise click.ClickException(f"{output} exists; pass --force to replace it, or name another with -o")
    settings: dict[str, Any] = {"gce": {"endpoint": endpoint}} if endpoint else {}
    if kubeconfig:
        settings["kubernetes"] = {"kubeconfig": str(kubeconfig.absolute())}
    if nodes:
        project, drafts = _convert(project, nodes)
    elif project:
        drafts = draft.from_migs(_sort_out(_discover(project, settings), fixed, elastic), most)
    else:
        raise click.UsageError("name the project with --project, or give --nodes flags to convert")
    drafts = draft.named_apart(drafts)
    text = draft.write(project, drafts, settings)
    _checked(text)
    for each in drafts:
        if each.kind == "elastic" and each.max <= each.size:
            click.echo(f"Note: pool {each.name} cannot grow until you raise its max of {each.max}.", err=True)
    if printing:
        click.echo(text, nl=False)
        return
    try:
        with output.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise click.ClickException(
            f"cannot write {output} ({error.strerror}); name another with -o"
        ) from None
    if as_json:
        pools = [{"name": d.name, "kind": d.kind, "migs": [mig.id for mig in d.migs]} for d in drafts]
        terminal.print_json({"path": str(output), "project": project, "pools": pools})
    else:
        _show(output, drafts)


def _checked(text: str) -> Config:
    try:
        return config_file.parse(Path(), text.encode())
    except config_file.BadConfig as error:
        fault = error.faults[0]
        raise click.UsageError(terminal.harmless(f"{fault.key}: {fault.message}")) from None


def _convert(project: str | None, flags: Sequence[str]) -> tuple[str, list[Draft]]:
    try:
        drafts = [draft.from_flag(flag) for flag in flags]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--nodes") from None
    projects = sorted({project or "", *(each.migs[0].project for each in drafts)} - {""})
    if len(projects) > 1:
        raise click.UsageError(f"one Spillway drives one project, and these are in {' and '.join(projects)}")
    if not projects:
        raise click.UsageError("no URL names the project; give it with --project")
    return projects[0], drafts


def _discover(project: str, settings: dict[str, Any]) -> list[Found]:
    # Checks the options before any call is made, and gives the catalogue a pool with no overrides.
    plain = _checked(draft.write(project, [draft.from_flag("0:1:us-central1-a/any")], settings))
    gce = connect.compute(project, plain.gce.endpoint)

    from provider.catalogue import Catalogue
    from provider.compute import GceError, MigInfo
    from provider.refusals import refusal

    catalogue = Catalogue(gce)

    def describe(info: MigInfo) -> Found:
        try:
            machine = catalogue.machine(plain, plain.pools[0], info)
        except (GceError, ValueError):
            words = "Its template could not be read; `spillway doctor` says why."
            return Found(info.mig, info.target, words, refusal(info, elastic=True))
        words = f"Each is {machine.type}{' Spot' * machine.spot}, about {terminal.dollars(machine.price)}/h."
        return Found(info.mig, info.target, words, refusal(info, elastic=True), machine.price, machine)

    try:
        infos = gce.migs()
    except GceError as error:
        remedy = "check the project's id, and that you have compute.instanceGroupManagers.list in it"
        raise click.ClickException(f"cannot list the MIGs of {project} ({error}); {remedy}") from None
    if not infos:
        raise click.ClickException(f"{project} has no managed instance group; make one for each pool first")
    with ThreadPoolExecutor(connect.PARALLEL_READS) as workers:
        return list(workers.map(describe, infos))


def _sort_out(found: list[Found], fixed: Sequence[str], elastic: Sequence[str]) -> list[tuple[Found, str]]:
    def matches(each: Found, *patterns: str) -> bool:
        return any(
            fnmatchcase(name, pattern) for pattern in patterns for name in (each.mig.name, each.mig.id)
        )

    def kind(each: Found) -> str:
        if matches(each, *fixed) or not (fixed or elastic):
            return "fixed"
        if matches(each, *elastic):
            return "fixed" if each.refusal else "elastic"
        return "unused"

    for pattern in (*fixed, *elastic):
        if not any(matches(each, pattern) for each in found):
            raise click.UsageError(
                f"no MIG matches {pattern!r}; `spillway init -o -` with no pattern lists them"
            )
    for each in found:
        if each.refusal and matches(each, *elastic) and not matches(each, *fixed):
            click.echo(terminal.harmless(f"Note: {each.mig.id} stays fixed: {each.refusal}."), err=True)
    return [(each, kind(each)) for each in found]


def _show(output: Path, drafts: Sequence[Draft]) -> None:
    terminal.say(terminal.good("✓"), f" Wrote {output}.")
    terminal.say()
    rows = [
        (
            d.name,
            d.kind,
            f"{d.min} to {d.max}" * (d.kind == "elastic"),
            str(len(d.migs)),
            "".join(d.notes[:1]),
        )
        for d in drafts
    ]
    terminal.table(("pool", "kind", "nodes", ">migs", ""), rows)
    terminal.say()
    if not any(each.kind == "elastic" for each in drafts):
        terminal.say("Nothing will scale yet: give a pool `kind: elastic` and a `max`.")
    elif priced := [each for each in drafts if each.kind == "elastic" and each.price]:
        now = terminal.dollars(sum(each.size * each.price for each in priced))
        most = terminal.dollars(sum(each.max * each.price for each in priced))
        terminal.say(f"The elastic pools cost about {now}/h now, and {most}/h if all reach their max.")
    terminal.say("Next: read it over, then run `spillway doctor`.")
