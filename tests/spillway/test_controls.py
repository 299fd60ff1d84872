"""`pause`, `resume` and `replace` on a real API server, and the controls in `status` and `doctor`."""

import math
import time

import pytest

from controllers import kube as kubes
from controllers import node_marks, pause
from controllers.view import read_cluster
from fleet.config.servers import Kubernetes
from fleet.core import marks
from fleet.core.resources import NOTHING
from fleet.model.nodes import Node
from fleet.plan import NodeMarks
from spillway import survey
from spillway.commands import status
from testkit.builders import S, World, machine, template
from testkit.run import Run


def test_the_commands_write_what_the_planner_reads(api_server, spillway, monkeypatch):
    kube, path = api_server.kube, api_server.kubeconfig()
    monkeypatch.setenv("KUBECONFIG", f"absent:{path}")
    ours = kubes.connect(Kubernetes(kubeconfig=path))
    kube.patch(
        "namespaces/default", {"metadata": {"annotations": {marks.PAUSED_UNTIL: "2099-01-01T00:00:00Z"}}}
    )
    assert "were not paused" in spillway("resume").stdout
    assert read_cluster(ours).paused_until == 0

    assert "Moves are paused until" in spillway("pause", "--for", "4h").stdout
    assert read_cluster(ours).paused_until == pytest.approx(time.time() + 4 * 3600, abs=30)
    assert "sooner" in spillway("pause", "--for", "90m").stdout
    assert "The pause is over" in spillway("resume").stdout
    assert read_cluster(ours).paused_until == 0

    def asked():
        return [
            n["metadata"]["name"] for n in kube.list("nodes") if marks.REPLACE in n["metadata"]["annotations"]
        ]

    kube.create("nodes", {"metadata": {"name": "burst", "annotations": {marks.STATE: marks.HELD}}})
    kube.create("nodes", {"metadata": {"name": "base", "annotations": {"theirs": ""}}})
    for other, cause in (("base", "not elastic"), ("gone", "has no node"), ("../a?b", "not a node's name")):
        result = spillway("replace", "burst", other)
        assert (result.exit_code, cause in result.stderr, asked()) == (2, True, [])
    assert (spillway("replace", "node/burst").exit_code, asked()) == (0, ["burst"])
    assert (spillway("replace", "burst", "--cancel").exit_code, asked()) == (0, [])

    result = spillway("pause", "--for", "1h", "--kubeconfig", api_server.kubeconfig("spillway+confined"))
    assert (result.exit_code, "as an administrator" in result.stderr) == (1, True)


@pytest.mark.parametrize("span", ["4", "0s", "-1h", "forever", "9000h", ""])
def test_a_pause_needs_a_length(spillway, span):
    result = spillway("pause", "--for", span)
    assert (result.exit_code, "--for" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "until"),
    [
        *[
            (each, 3600)
            for each in ("1970-01-01T01:00:00Z", " 1970-01-01 02:00+01:00 ", "1970-01-01t01:00:00z")
        ],
        *[
            (each, math.inf)
            for each in ("", "true", "4h", "2030-01-01T00:00:00", "9999-12-31T23:59:59-23:00")
        ],
    ],
)
def test_a_pause_typed_by_hand_is_read_or_else_lasts(text, until):
    data = f'{{"metadata": {{"name": "n", "annotations": {{"{marks.PAUSED_UNTIL}": "{text}"}}}}}}'
    assert pause.read_namespace(data.encode()).paused_until == until


def test_a_request_to_replace_outlasts_our_marks_but_not_cleanup():
    node = Node("n", NOTHING, annotations={marks.REPLACE: "true"})
    assert node_marks.mark(node, NodeMarks(), "replica") is None
    assert node_marks.mark(node, NodeMarks()).body[-1]["op"] == "remove"


def test_status_shows_the_pause_the_freezes_spots_share_and_what_is_out_of_date(capsys):
    hourly = [{"cron": "0 2,3 * * *", "duration": "1h"}]
    world = World(freezes=hourly, limits={"spot": "30%"}).pool("base", S, "fixed")
    world.pool("burst", S, roll=True, freezes=[{"cron": "* * * * *", "duration": "1m"}])
    world.pool("spot", machine(4, 16, 0.04, spot=True))
    for pool in world.pools:
        world.node(pool, template(3), name=f"{pool}-node")
        world.groups[pool]["stale"] = frozenset({f"gce://p/{pool}/{pool}-node"} if pool != "spot" else ())
    world.cluster_fields["paused_until"] = 5 * 3600
    run = Run(world)
    run.wait()
    seen = survey.Survey(world.snapshot(run.now), run.plan)
    controls = survey.controls(world.config, world.group_list(), seen, run.now)
    status._show_controls(controls)
    status._show_outdated(controls)
    assert capsys.readouterr().out.splitlines() == [
        "Spot     50% of the elastic cores  the limit is 30%",
        "Paused   no pod is moved until 1970-01-01 05:00:00 UTC",
        'Freeze   no pod is moved until 1970-01-01 04:00:00 UTC  "0 2,3 * * *" (UTC)',
        'Freeze   no pod is moved off pool burst for now  "* * * * *" (UTC)',
        "· burst-node: moves are paused until 1970-01-01 05:00:00 UTC; it is to be replaced, "
        "since it is not on its MIG's current template",
        "· pool base has 1 node on an earlier template: base-node",
    ]
    blind = survey.controls(world.config, world.group_list(), None, run.now)
    assert [each.name for each in blind.outdated] == ["base-node", "burst-node"]


def test_doctor_names_the_stale_vms(install, spillway):
    assert "current template" not in spillway("doctor").stdout
    install.cloud.set_template("us-central1-a/base", "e2-standard-2")
    assert "! us-central1-a/base has 2 VMs not on its current template (base-" in spillway("doctor").stdout


@pytest.mark.parametrize(
    ("top", "pool", "cause"),
    [
        ({"freezes": [{"cron": "0 9 * *", "duration": "8h"}]}, {}, "five fields"),
        ({"freezes": [{"cron": "0 9 * * *", "duration": "8"}]}, {}, "give a unit"),
        ({}, {"freezes": [{"cron": "0 9 * * *", "duration": "8h", "lead": "1m"}]}, "lead"),
        ({"limits": {"spot": 70}}, {}, "like 70%"),
        ({"limits": {"spot": "170%"}}, {}, "at most 100%"),
        ({}, {"max_age": "30m"}, "under 1h"),
        ({"features": {"hold_and_release": False}}, {"roll": True}, "hold_and_release is off"),
    ],
)
def test_a_control_that_cannot_work_is_refused(install, spillway, top, pool, cause):
    install.config["pools"][1] |= pool
    install.write(**top)
    result = spillway("validate")
    assert (result.exit_code, cause in result.stderr) == (2, True)
