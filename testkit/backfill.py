"""A real Prometheus that holds invented samples from the past."""

import shutil
import subprocess
from collections import defaultdict

import pytest

from testkit.processes import Process, free_port
from testkit.tools import tool


class Samples:
    def __init__(self):
        self._series = defaultdict(lambda: defaultdict(list))

    def add(self, name, at, value, **labels):
        text = ",".join(f'{key}="{each}"' for key, each in sorted(labels.items()))
        self._series[name][text].append((at, value))

    def serve(self, stack, folder):
        """Returns its URL. It ends with the ExitStack."""
        if not shutil.which("promtool"):
            pytest.skip("promtool is not on PATH")
        lines = (
            f"{name}{{{labels}}} {value} {at}\n"
            for name, series in self._series.items()
            for labels, samples in series.items()
            for at, value in sorted(samples)
        )
        (folder / "samples").write_text("".join(lines) + "# EOF\n")
        load = [
            "tsdb",
            "create-blocks-from",
            "--max-block-duration=2000h",
            "-q",
            "openmetrics",
            "samples",
            "data",
        ]
        subprocess.run(["promtool", *load], cwd=folder, check=True, timeout=120)
        (folder / "prometheus.yml").write_text("{}")
        address = f"127.0.0.1:{free_port()}"
        flags = [f"--web.listen-address={address}", "--storage.tsdb.retention.time=1y"]
        process = Process(folder, "prometheus", [tool("prometheus"), *flags]).start()
        stack.callback(process.kill)
        process.wait_for(f"http://{address}/-/ready")
        return f"http://{address}"
