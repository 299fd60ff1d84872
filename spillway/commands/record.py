"""`spillway record`"""

import fcntl
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click
import msgspec

from fleet.core import quantity
from spillway import kubeconfig as cluster
from spillway import terminal
from spillway.terminal import BadInput

if TYPE_CHECKING:
    from simulator.recorder import Recorder

WRITE_EVERY = 10.0
MARK_EVERY = 60.0
"""In a quiet cluster, how often the file says that the recorder is still watching."""
_BEGINNING = b'{"type":"recording"'


def _duration(ctx: click.Context, param: click.Parameter, text: str | None) -> float:
    try:
        if (seconds := math.inf if text is None else quantity.seconds(text)) <= 0:
            raise ValueError("it must be above zero")
    except ValueError as error:
        raise click.BadParameter(terminal.harmless(str(error))) from None
    return seconds


@click.command("record")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
    default="history.jsonl",
    show_default=True,
    help="Or - to print it.",
)
@click.option("--append", is_flag=True, help="Go on with the file, if it exists.")
@click.option(
    "--duration", metavar="TIME", callback=_duration, help="Such as 24h. By default, until stopped."
)
@cluster.options
def command(output: Path, append: bool, duration: float, kubeconfig: str | None, context: str | None) -> None:
    """Write a cluster's history to a trace for `spillway simulate --trace`, as it happens. Read-only.

    It lists and watches pods, nodes, Deployments and PodDisruptionBudgets. The file can be simulated at any
    time, and is whole however the recorder ends. Exits with 1 if the cluster cannot be read.
    """
    from controllers.kube import KubeError
    from simulator.recorder import Recorder

    if str(output) != "-":
        _check(output, append)
    recorder = Recorder(cluster.connect(kubeconfig, context))
    with _until_signalled() as stop:
        try:
            first = recorder.start(stop)
        except KubeError as error:
            remedy = "; recording needs list and watch on pods and nodes" * (error.status in (401, 403))
            raise click.ClickException(terminal.harmless(f"{error}{remedy}")) from None
        if recorder.refused:
            _tell(f"Note: {' and '.join(recorder.refused)} may not be listed, so the trace will lack them.")
        try:
            with _opened(output) as file:
                _write(file, [first, *recorder.read_autoscaler(), *recorder.take()])
                _tell(f"Recording {_counts(recorder)} to {output}. Stop with Ctrl-C.")
                _follow(recorder, file, stop, time.time() + duration)
        except OSError as error:
            raise click.ClickException(
                terminal.harmless(f"cannot write {output}: {error.strerror}")
            ) from None
    took = quantity.show_seconds(round(time.time() - first.start))
    _tell(f"Recorded {_counts(recorder)} in {took}. Next: spillway simulate --trace {output}")


def _follow(recorder: "Recorder", file: BinaryIO, stop: threading.Event, end: float) -> None:
    marked, last = time.time(), False
    while not last:
        last = stop.wait(max(0.0, min(WRITE_EVERY, end - time.time()))) or time.time() >= end
        mark, lines = recorder.mark_time(), recorder.take()
        if time.time() >= marked + MARK_EVERY:
            marked, lines = time.time(), lines + recorder.read_autoscaler()
        elif not (lines or last):
            continue
        _write(file, [*lines, *mark])


def _check(output: Path, append: bool) -> None:
    """Before the cluster is read."""
    try:
        if output.is_file() and output.stat().st_size:
            if not append:
                raise BadInput(f"{output} exists; pass --append to go on with it, or name another with -o")
            with output.open("rb") as file:
                if file.read(len(_BEGINNING)) != _BEGINNING:
                    raise BadInput(f"{output} is not a recording; name another with -o")
    except OSError as error:
        raise BadInput(f"cannot read {output}: {error.strerror}") from None


@contextmanager
def _opened(output: Path) -> Iterator[BinaryIO]:
    if str(output) == "-":
        yield sys.stdout.buffer
        return
    with output.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"another recorder is writing {output}; name another with -o") from None
        if output.stat().st_size:
            file.write(b"\n")  # The last run may have died within a line.
        yield file


@contextmanager
def _until_signalled() -> Iterator[threading.Event]:
    stop = threading.Event()
    before = {each: signal.signal(each, lambda *_: stop.set()) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        stop.set()
        for each, handler in before.items():
            signal.signal(each, handler)


def _write(file: BinaryIO, lines: list[object]) -> None:
    file.write(msgspec.json.Encoder().encode_lines(lines))
    file.flush()


def _counts(recorder: "Recorder") -> str:
    return (
        f"{terminal.counted(recorder.pods_seen, 'pod')} and {terminal.counted(recorder.nodes_seen, 'node')}"
    )


def _tell(text: str) -> None:
    click.echo(terminal.harmless(text), err=True)
