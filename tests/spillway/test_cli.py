import subprocess
import sys

import pytest

from spillway import terminal
from spillway.cli import SECTIONS

COMMANDS = [name for section in SECTIONS.values() for name in section]
SLOW_TO_IMPORT = {"google.cloud.compute_v1", "kubernetes", "grpc", "aiohttp", "requests"}
PLANNING = {"numpy", "highspy", "fleet.planner"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(spillway, name):
    assert f" {name} [OPTIONS]" in spillway(name, "--help").stdout


@pytest.mark.parametrize(
    "words",
    [
        "--help",
        "validate",
        "schema",
        "flags",
        "status",
        "explain",
        "doctor -h",
        "init -o - --project p --nodes 0:1:us-east1-b/a",
    ],
)
def test_a_command_that_needs_no_cloud_loads_no_client_and_no_planner(install, words):
    command = [sys.executable, "-X", "importtime", "-m", "spillway", *words.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == (3 if words in ("status", "explain") else 0)
    assert "click" in loaded
    assert not loaded & (SLOW_TO_IMPORT | PLANNING)


def test_a_table_lines_up_drops_empty_columns_and_disarms_escapes(capsys):
    terminal.table(
        ("name", "none", ">n", "note"), [(terminal.bad("a"), "", "10", ""), ("bcdef", "", "2", "\x1b[2J")]
    )
    assert capsys.readouterr().out == "NAME    N  NOTE\na      10\nbcdef   2  \\x1b[2J\n"
