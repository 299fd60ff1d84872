import json
from collections import Counter
from pathlib import Path

import pytest

from fleet.core.constraints import TYPE_LABEL
from fleet.core.machine_types import parse_type
from spillway import config_file
from spillway.recommend import search
from spillway.recommend.result import Figures
from spillway.recommend.trials import Trial
from testkit.saved_clusters import KUBEADM, SavedCluster
from tests.simulator.histories import Story

BATCH = {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}


def half_empty(cluster, machine="e2-standard-32", kind="Deployment", spot=False, **pod):
    """Three nodes, each with one pod of half its size."""
    for _ in range(3):
        node = cluster.node("Batch_1", machine, spot=spot, labels={"team": "ml"}, taints=[BATCH])
        cluster.pod("solver", node, kind, cpu="16", memory="32Gi", tolerations=[BATCH], **pod)
    return "--snapshot", cluster.save(Path("saved.json"))


def test_a_custom_type_that_fits_the_jobs_halves_the_bill_and_its_configuration_does_as_well(
    spillway, recommend, jobs
):
    found = recommend(*jobs, "-o", "next.yaml")
    (pool,) = found["pools"]
    assert (pool["machine_type"], pool["like"]) == ("e2-custom-18-38144", "batch")
    assert pool["saving_per_hour"] / found["today"]["cost_per_hour"] == pytest.approx(0.5, abs=0.02)
    assert pool["simulated"]["wait_mean"] == found["today"]["wait_mean"] > 60

    assert spillway("validate", "-c", "next.yaml").exit_code == 0
    old, new = config_file.load("next.yaml").pools
    assert (new.workload_class, new.template.labels) == ("batch", {"team": "ml"})
    assert 0.95 < new.max * pool["price"] / (old.max * 1.0858) <= 1
    again = recommend("--trace", "jobs.csv", "-c", "next.yaml")
    assert again["today"]["cost_per_hour"] == pytest.approx(pool["simulated"]["cost_per_hour"], rel=1e-3)
    assert again["pools"] == []


def test_the_table_is_labelled_as_simulated_and_stays_out_of_what_is_printed_for_a_tool(spillway, jobs):
    result = spillway("recommend", *jobs, "--as", "gcloud")
    assert result.stdout.startswith("#!/usr/bin/env bash")
    assert "Adding 1 pool would cut the elastic bill by 50%" in result.stderr
    assert all(
        word in result.stderr for word in ("(simulated)", "MOVES", "DOWNTIME", "MEAN WAIT", "37%", "55%")
    )


def test_another_family_is_used_only_when_asked_for_and_only_if_it_suits(recommend, jobs):
    path = Path("today.yaml")
    path.write_text(path.read_text().replace("e2-standard-32", "c3-standard-22"))
    assert {pool["machine_type"][:3] for pool in recommend(*jobs)["pools"]} <= {"c3-"}
    found = recommend(*jobs, "--family", "E2,t2a", "--family", "n4")
    assert found["pools"][0]["machine_type"].startswith("e2-custom-18-")
    assert "Left out for their region, architecture, disks or GPUs: n4, t2a." in found["warnings"]


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
def test_a_cluster_gets_a_pool_with_its_spot_choice_labels_and_taints(spillway, recommend, kind):
    found = recommend(*half_empty(SavedCluster(), kind=kind, spot=True), "-o", "next.yaml")
    (pool,) = found["pools"]
    assert (parse_type(pool["machine_type"]).cpus, pool["spot"], pool["max"]) == (18, True, 10)
    assert (pool["simulated"]["moves"], found["after_turnover"]) == (3, kind == "Job")
    assert found["commitments"] == []
    old, new = config_file.load("next.yaml").pools
    assert (old.name, new.max, new.observed.labels["team"]) == ("batch-1", 10, "ml")
    assert new.observed.taints == old.observed.taints != ()


def test_a_cluster_with_no_labels_and_no_project_gets_a_valid_configuration(spillway, recommend):
    assert recommend(*half_empty(SavedCluster(KUBEADM)), "-o", "next.yaml")["pools"]
    assert spillway("validate", "-c", "next.yaml").exit_code == 0


def test_pods_that_select_their_pool_by_name_get_no_new_one_and_are_told_why(recommend):
    found = recommend(*half_empty(SavedCluster(), nodeSelector={"cloud.google.com/gke-nodepool": "Batch_1"}))
    assert found["pools"] == found["refused"] == []
    assert any("100% of the requested CPU cannot use a new pool" in each for each in found["warnings"])


def test_a_history_is_replayed_with_its_daemonsets_and_its_pools_latest_machine(recommend):
    story, big = Story(), {TYPE_LABEL: "e2-standard-4"}
    agent, job = story.template("agent", 0.2, "DaemonSet"), story.template("job", 2, "Job")
    story.node("batch", end=60, labels={TYPE_LABEL: "n2-standard-4"})
    for _ in range(4):
        story.pod(agent, node := story.node("batch", 600, 6100, labels=big), 600, 6100)
        story.pod(job, node, 600, 6000, succeeded=True)
    Path("history.jsonl").write_bytes(story.text())
    found = recommend("--trace", "history.jsonl", "-o", "next.yaml")
    new = config_file.load("next.yaml").pools[-1]
    assert (new.name, new.observed.labels) == (found["pools"][0]["name"], {"pool": "batch"})
    assert new.name.startswith("e2-")
    assert new.observed.cpu >= 2200


def test_a_pool_that_the_estimate_likes_and_the_simulation_does_not_is_refused(recommend):
    found = recommend(*half_empty(SavedCluster(), kind=""), "--as", "gke", "--cluster", "prod")
    assert found["pools"] == []
    assert found["refused"][0]["refusal"] == "Spillway never bought one"
    assert "nothing to create" in found["creates"]


@pytest.mark.parametrize(
    ("change", "saving", "why"),
    [
        ({}, -1, "the bill rose"),
        ({}, 0.5, "it saved under 1%"),
        ({"unrun": 1}, 50, "more pods got no node"),
        ({"downtime": 30}, 50, "there was more downtime"),
        ({"gaps": 1}, 50, "more workloads had a gap"),
        ({"wait_mean": 200}, 50, "pods waited much longer"),
        ({"wait_mean": 40}, 50, ""),
    ],
)
def test_a_pool_that_is_worse_than_todays_is_refused(change, saving, why):
    trial = Trial(Figures(100 - saving, 0, **change), Counter(new=1))
    assert search.refusal(Figures(100, 0, 0, 10), trial, "new", saving) == why


def test_a_commitment_covers_the_nodes_that_are_busy_for_long_enough(recommend):
    """Of 24 hours, a year's pays after 15.1 and three years' after 10.8."""
    hours = [24] * 2 + [18] * 3 + [13] * 4 + [5] * 5
    Path("jobs.csv").write_text("start,end,cpu,memory\n" + "".join(f"0,{h * 3600},7.5,27Gi\n" for h in hours))
    same = {"template": {"machine_type": "e2-standard-8"}}
    pools = [
        {"name": "base", "kind": "fixed", "migs": ["us-central1-a/base"], **same},
        {"name": "burst", "kind": "elastic", "max": 20, "migs": ["us-central1-a/burst"], **same},
    ]
    Path("today.yaml").write_text(json.dumps({"project": "acme", "pools": pools}))
    words = "--trace", "jobs.csv", "-c", "today.yaml", "--pools", "0", "--plan-every", "600"
    for size in (1, 12):
        one, three = recommend(*words, "--fixed", f"base={size}")["commitments"]
        assert [(c["pool"], c["nodes_now"], c["nodes"]) for c in (one, three)] == [
            ("base", size, 5),
            ("base", size, 9),
        ]
    assert (one["cpus"], one["memory_gib"], one["discount"], three["discount"]) == (40, 160, 0.37, 0.55)
    assert one["committed_per_hour"] == pytest.approx(5 * 0.63 * 0.268, rel=1e-3)


def test_a_commitment_is_for_a_new_pool_if_the_pods_do_not_fit_the_fixed_one_and_saves_no_more_than_the_bill(
    recommend, jobs
):
    base = (
        "  - {name: base, kind: fixed, migs: [us-central1-a/base], template: {machine_type: e2-standard-4}}\n"
    )
    Path("today.yaml").write_text(Path("today.yaml").read_text().replace("pools:\n", "pools:\n" + base))
    found = recommend(*jobs, "--fixed", "base=1", "--pools", "0")
    assert [(c["pool"], c["machine_type"], c["nodes"]) for c in found["commitments"]] == [
        ("", "e2-standard-32", 4)
    ] * 2
    for each in found["commitments"]:
        assert each["saving_per_hour"] < found["today"]["cost_per_hour"] - each["committed_per_hour"]


def test_an_existing_file_is_kept_unless_forced(spillway, jobs):
    before = Path("today.yaml").read_text()
    result = spillway("recommend", *jobs, "-o", "today.yaml")
    assert (result.exit_code, Path("today.yaml").read_text()) == (1, before)
    assert spillway("recommend", *jobs, "-o", "today.yaml", "--force").exit_code == 0
    assert len(config_file.load("today.yaml").pools) == 2


def test_a_configuration_with_relative_paths_is_not_written_to_another_folder(spillway, jobs):
    Path("other").mkdir()
    with Path("today.yaml").open("a") as file:
        file.write("kubernetes: {kubeconfig: admin.conf}\n")
    assert "relative paths" in spillway("recommend", *jobs, "-o", "other/next.yaml").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--trace jobs.csv --snapshot jobs.csv", "--snapshot does not go with --trace"),
        ("--snapshot jobs.csv --days 3", "--days goes with --trace or --prometheus"),
        ("--trace jobs.csv --as kops", "give --cluster"),
        ("--trace jobs.csv --as gke --cluster $(id)", "is a name like prod"),
        ("--trace jobs.csv --family z9", "'z9' is not one of all, e2"),
        ("--trace jobs.csv -o - --json", "give -o a file"),
        ("--trace jobs.csv -o absent/next.yaml", "check its folder"),
        ("--trace jobs.csv -o next.yaml", "give --config"),
        ("--trace jobs.csv --as terraform", "give --config"),
        ("--snapshot saved.json --as kops --cluster prod", "these nodes are GKE's"),
        ("--trace jobs.csv --fixed base", "is not POOL=N"),
    ],
)
def test_wrong_options_are_refused_with_a_remedy(spillway, jobs, words, message):
    half_empty(SavedCluster())
    result = spillway("recommend", *words.split())
    assert (result.exit_code, message in result.stderr) == (2, True)
