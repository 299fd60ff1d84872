"""Time every command as a user runs it, on a small and a large install, beside Python's own start-up.

The project is the emulator and the cluster is `benchmarks.cluster`'s invented one. Each cell is the best of
several runs: seconds on the clock, then seconds of CPU. `serve` is timed until it is ready.

    uv run python -m benchmarks.commands [--nodes 150 5000] [--runs 5] [--only status explain]
"""

import argparse
import contextlib
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests
import yaml

from benchmarks.cluster import MIG_SIZE, kubeconfig, surroundings
from testkit.processes import Process, free_port, until

SPILLWAY = [sys.executable, "-m", "spillway"]
PATIENCE = 10.0
"""A command is not run again once it has taken this long in all."""


def best(command, folder, runs):
    print("timing", *command[1:5], file=sys.stderr)
    clock = cpu = math.inf
    begun = time.perf_counter()
    for _ in range(runs):
        started = time.perf_counter()
        with tempfile.TemporaryFile() as errors:
            child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            errors.seek(0)
            # `status` and `doctor` exit with 1 when they have something to report, but say nothing here.
            if child.returncode and (complaint := errors.read().decode()):
                sys.exit(f"{' '.join(command[:5])} failed: {complaint}")
        clock, cpu = min(clock, time.perf_counter() - started), min(cpu, usage.ru_utime + usage.ru_stime)
        if time.perf_counter() - begun > PATIENCE:
            break
    return f"{clock:.2f} ({cpu:.2f})"


def without_serve(config, nodes, folder):
    rows = (f"{60 * n},{60 * n + 3600},{250 * (1 + n % 8)}m,1Gi\n" for n in range(nodes))
    (folder / "pods.csv").write_text("start,end,cpu,memory\n" + "".join(rows))
    init = ["init", "-o", "-", "--project", config["project"]]
    return {
        "--help": ["--help"],
        "--version": ["--version"],
        "validate": ["validate"],
        "schema": ["schema"],
        "flags": ["flags"],
        "init --nodes": [*init, *(f"--nodes=0:9:{pool['migs'][0]}" for pool in config["pools"])],
        "init": [*init, "--endpoint", config["gce"]["endpoint"]],
        "doctor": ["doctor"],
        "cleanup": ["cleanup"],
        "demo": ["demo"],
        "simulate": ["simulate", "--trace", "pods.csv"],
    }


def with_serve(node, url):
    commands = {"status": ["status"], "status --nodes": ["status", "--nodes"], "explain": ["explain"]}
    return commands | {"explain NODE": ["explain", node], "status --url": ["status", "--url", url]}


@contextlib.contextmanager
def invented(nodes, folder):
    api_port, (ours, theirs) = free_port(), multiprocessing.Pipe()
    world = multiprocessing.Process(target=surroundings, args=(nodes, api_port, theirs), daemon=True)
    world.start()
    theirs.close()
    try:
        config, members = ours.recv()
        config |= {key: {"listen": f"127.0.0.1:{free_port()}"} for key in ("provider", "expander", "http")}
        config["expander"]["cert_dir"] = str(folder)
        (folder / "spillway.yaml").write_text(yaml.safe_dump(config | kubeconfig(folder, api_port)))
        yield config, members[-1][0]
    finally:
        world.kill()
        world.join()


def measure(nodes, runs, only):
    def each(commands):
        wanted = {name: words for name, words in commands.items() if not only or words[0] in only}
        return {name: best([*SPILLWAY, *words], folder, runs) for name, words in wanted.items()}

    with tempfile.TemporaryDirectory() as scratch, invented(nodes, folder := Path(scratch)) as (config, node):
        cells = {"python -c pass": best([sys.executable, "-c", "pass"], folder, runs)}
        cells |= each(without_serve(config, nodes, folder))
        url, started = f"http://{config['http']['listen']}", time.perf_counter()
        serve = Process(folder, "spillway", [*SPILLWAY, "serve"]).start()
        try:
            serve.wait_for(f"{url}/readyz")
            cells["serve"] = f"{time.perf_counter() - started:.2f}"
            until(lambda: requests.get(f"{url}/nodes?name={node}", timeout=60).json()["total"], 900, "a plan")
            return cells | each(with_serve(node, url))
        finally:
            serve.kill()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, nargs="+", default=[150, 5000])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=[], metavar="COMMAND")
    options = parser.parse_args()
    columns = [measure(nodes, options.runs, options.only) for nodes in options.nodes]
    print(f"{'':16}", *(f"{f'{n:,} nodes, {n // MIG_SIZE} MIGs':>24}" for n in options.nodes))
    for name in columns[0]:
        print(f"{name:16}", *(f"{column[name]:>24}" for column in columns))


if __name__ == "__main__":
    main()
