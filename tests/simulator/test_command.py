import json
import re

import pytest
from click.testing import CliRunner

from simulator.comparison import POLICIES
from simulator.plots import POINTS, Period
from spillway.cli import main

TRACE = "start,end,cpu,memory,owner\n0,7200,3,1Gi,web\n600,3600,3,1Gi,web\n0,1800,500m,1Gi,\n"
CONFIG = """
project: p
pools:
  - {name: base, kind: fixed, selector: {role: base}}
  - {name: burst, kind: elastic, max: 9, migs: [us-central1-a/n2-standard-8-a, us-central1-b/b], price: 2}
"""


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pods.csv").write_text(TRACE)
    (tmp_path / "spillway.yaml").write_text(CONFIG)
    return lambda *args, **more: CliRunner().invoke(main, ["simulate", *args], catch_exceptions=False, **more)


def test_with_no_arguments_it_runs_an_example_that_spillway_wins(simulate):
    result = json.loads(simulate("--json").stdout)
    assert list(result["policies"]) == list(POLICIES)
    assert result["policies"]["spillway"]["waste"] < result["policies"]["upstream-default"]["waste"] / 2
    assert "invented" in result["notes"][0]


def test_every_policy_is_measured_from_the_same_floor(simulate):
    result = json.loads(simulate("--trace", "pods.csv", "--json").stdout)
    for figures in result["policies"].values():
        assert figures["cost"] - figures["waste"] == pytest.approx(result["floor"], abs=1e-5)
        assert sum(figures["pools"].values()) == pytest.approx(figures["cost"], abs=1e-5)
        assert 0 < figures["wait_mean"] <= figures["wait_p99"] < 150
        assert figures["evictions"] >= figures["unrun"] == 0


def test_a_config_needs_no_cloud_and_what_is_assumed_is_said(simulate):
    result = json.loads(simulate("--trace", "pods.csv", "-c", "spillway.yaml", "--json").stdout)
    assert result["policies"]["spillway"]["cost"] == 0
    assert all(any(word in note for note in result["notes"]) for word in ("n2-standard-8", "--fixed base=N"))
    result = json.loads(
        simulate("--trace", "pods.csv", "-c", "spillway.yaml", "--fixed", "base=1", "--json").stdout
    )
    assert result["policies"]["spillway"]["cost"] == pytest.approx(2 * 3000 / 3600, rel=0.1)


def test_a_lone_pod_costs_one_node_from_its_order_to_its_removal(simulate, tmp_path):
    (tmp_path / "one.csv").write_text("start,end,cpu,memory\n0,3600,7,1Gi\n")
    result = json.loads(
        simulate("--trace", "one.csv", "-c", "spillway.yaml", "--fixed", "base=0", "--json").stdout
    )
    boot, run, taint = 60, 3600, 5
    for name, idle in (("spillway", 60), ("upstream-default", 600), ("upstream-tuned", 0)):
        figures = result["policies"][name]
        assert 0 <= figures["node_seconds"] - (boot + run + idle + taint) < 21
        assert figures["cost"] == pytest.approx(2 * figures["node_seconds"] / 3600, abs=1e-4)


@pytest.mark.parametrize(("budget", "args", "said"), [(0, [], 1), (0, ["--whole-grid"], 0), (10**6, [], 0)])
def test_a_baseline_that_was_not_fully_tuned_is_named(simulate, monkeypatch, budget, args, said):
    monkeypatch.setattr("simulator.comparison.GRID_BUDGET", budget)
    notes = json.loads(simulate("--trace", "pods.csv", "--json", *args).stdout)["notes"]
    assert sum("upstream-tuned and best-single-pool; --whole-grid" in note for note in notes) == said


def test_headroom_that_lengthens_the_wait_is_said_to(simulate, tmp_path):
    (tmp_path / "one.csv").write_text("start,end,cpu,memory\n0,3600,7,1Gi\n")
    (tmp_path / "spillway.yaml").write_text(CONFIG + "headroom: [{name: web, cpu: 600m, pods: 2}]\n")
    result = simulate("--trace", "one.csv", "-c", "spillway.yaml", "--fixed", "base=0", "--json")
    assert re.search(r"With headroom, .* \$[.0-9]+ higher and its mean wait 1.0 s longer", result.stdout)


def test_pods_that_fit_no_pool_are_reported(simulate):
    result = simulate("--trace", "-", input=TRACE + "0,60,500,1Gi,\n")
    assert result.exit_code == 0
    assert "1 of 500 CPU, 1Gi (line 5)" in result.stdout


@pytest.mark.parametrize(
    ("args", "text", "says"),
    [
        ([], TRACE + "0,x,1,1Gi\n", "pods.csv:5: end: 'x' is not a time"),
        ([], "start,end,cpu,memory\n0,9,500,1Gi\n", "no pod fits any pool"),
        (["--fixed", "web=2"], TRACE, "named base"),
        (["--fixed", "base"], TRACE, "POOL=N"),
        (["--fixed", "burst=2", "-c", "spillway.yaml"], TRACE, "no fixed pool named burst"),
        (["--report", "pods.csv"], TRACE, "would overwrite an input"),
        (["--report", "nowhere/out.html"], TRACE, "cannot be written"),
        (["-c", "absent.yaml"], TRACE, "absent.yaml: cannot be read"),
    ],
)
def test_bad_input_is_refused_and_left_alone(simulate, tmp_path, args, text, says):
    (tmp_path / "pods.csv").write_text(text)
    result = simulate("--trace", "pods.csv", *args)
    assert (result.exit_code, result.stdout) == (2, "")
    assert says in result.stderr
    assert (tmp_path / "pods.csv").read_text() == text


@pytest.mark.parametrize("config", [[], ["-c", "spillway.yaml"]])
def test_the_report_is_self_contained_and_keeps_text_as_text(simulate, tmp_path, config):
    (tmp_path / "<i>.csv").write_text(TRACE.replace("owner", "<script>"))
    assert simulate("--trace", "<i>.csv", "--report", "out.html", *config).exit_code == 0
    page = (tmp_path / "out.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page)[:3] == ["Demand", "Nodes", "Cost"]
    assert page.count("<svg") == 5
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<i>|src=|href=|url\(|\bnan\b", page)


def test_plots_keep_the_area_under_a_curve():
    values = Period(0, 1000).averages([(3.3, 7.1, 5), (500, 2000, 1)])
    assert sum(values) * 1000 / POINTS == pytest.approx(3.8 * 5 + 500)
