"""The stock baseline, as the user runs it."""

import json

import pytest
from click.testing import CliRunner

from simulator import history, stock
from spillway.cli import main
from tests.simulator.histories import SPOT, Story

WORDS = ("--expander=priority,price", "--scale-down-unneeded-time=5m")
RULES = ((10, ".*dear.*"), (50, "cheap"))
CONFIG = """
project: p
pools:
  - {name: dear, kind: elastic, max: 9, migs: [us-central1-a/dear], template: {machine_type: e2-standard-4}}
  - {name: cheap, kind: elastic, max: 9, migs: [us-central1-a/cheap],
     template: {machine_type: e2-standard-8, spot: true}}
"""


@pytest.mark.parametrize(
    "text",
    [
        "./cluster-autoscaler --expander=priority,price \\\r\n  --scale-down-unneeded-time 5m",
        "args:\n- --expander=priority,price  # --v=4\n# - --v=9\n- '--scale-down-unneeded-time=5m'\n",
        'args:\n  - "--expander"\n  - "priority,price"\n  - --scale-down-unneeded-time\n  - 5m\n',
        '["--expander=priority,price","--scale-down-unneeded-time","5m"]',
        "args: [--expander='priority,price', --scale-down-unneeded-time=5m]",
    ],
)
def test_flags_are_found_in_a_command_line_or_a_manifest(text):
    assert list(stock.autoscaler.flags_in(stock.words_in(text))) == list(stock.autoscaler.flags_in(WORDS))


@pytest.mark.parametrize(
    "text",
    [
        "10: ['.*dear.*']\n50:\n- cheap\n",
        "kind: ConfigMap\ndata:\n  priorities: |-\n    10:\n    - .*dear.*\n    50: [cheap]\n",
        json.dumps({"data": {"priorities": "10: ['.*dear.*']\n50: [cheap]"}}),
    ],
)
def test_priorities_are_read_with_or_without_their_config_map(text):
    assert stock.priorities_in(text) == RULES


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pods.csv").write_text("start,end,cpu,memory\n0,3600,3,1Gi\n")
    (tmp_path / "spillway.yaml").write_text(CONFIG)
    (tmp_path / "dear").write_text("10: ['instanceGroups/dear$']")
    (tmp_path / "glob").write_text("10: ['*dear*']")
    return lambda *words: CliRunner().invoke(main, ["simulate", "--json", *words], catch_exceptions=False)


@pytest.mark.parametrize(
    ("words", "pool", "idle"),
    [
        ([], "cheap", 600),
        (["--stock-flags", "--scale-down-unneeded-time=20m"], "cheap", 1200),
        (["--stock-flags", "--expander=least-waste"], "dear", 600),
        (["--priorities", "dear"], "dear", 600),
        (["--stock-flags", "--expander=priority"], "cheap", 600),
    ],
)
def test_stock_prefers_spot_unless_the_users_settings_say_otherwise(simulate, words, pool, idle):
    result = json.loads(simulate("--trace", "pods.csv", "-c", "spillway.yaml", *words).stdout)
    figures = result["policies"]["upstream-default"]
    assert (list(figures["pools"]), figures["node_seconds"]) == ([pool], pytest.approx(3680 + idle, abs=25))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--stock-flags", "--scale-down-unneeded-time=10"], "write it like --scale-down-unneeded-time=10m"),
        (["--stock-flags", "--scale-down-utilization-threshold=50%"], "cannot be read"),
        (["--stock-flags", "--scan-interval=0s"], "cannot be read"),
        (["--stock-flags", "--expander=grpc"], "not modelled"),
        (["--stock-flags", "absent.yaml"], "No such file"),
        (["--stock-flags", "pods.csv"], "has no flag"),
        (["--stock-flags", "--expander=price", "--priorities", "dear"], "does not name priority"),
        (["--priorities", "glob"], "not a regular expression"),
        (["--priorities", "spillway.yaml"], "must list patterns"),
        (["--days", "1"], "cut a CSV file"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(simulate, words, message):
    result = simulate("--trace", "pods.csv", *words)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_recording_brings_its_own_flags_and_its_real_bill(simulate, tmp_path):
    story = Story()
    story.node("cheap", end=1, labels=SPOT)
    story.pod(story.template("web", 3), story.node("dear", 2060, 4130), 2000, 4000)
    words = ("--expander=priority", "--scale-down-unneeded-time=2m")
    story.add(history.Autoscaler("v1.36.1", words, "10: [dear]"))
    (tmp_path / "history.jsonl").write_bytes(story.text())
    result = json.loads(simulate("--trace", "history.jsonl", "--report", "page.html").stdout)
    real, simulated = result["actual"], result["policies"]["upstream-default"]
    assert simulated["pools"]["dear"] == pytest.approx(real["pools"]["dear"], rel=0.02)
    assert result["policies"]["spillway"]["cost"] < real["cost"]
    assert "<tr><td>actual</td>" in (tmp_path / "page.html").read_text()
    last = json.loads(simulate("--trace", "history.jsonl", "--days", str(1 / 24)).stdout)
    assert last["actual"]["node_seconds"] == 530
