import json
import re
from pathlib import Path

import pytest

from sandbox.emulator import instance_template
from simulator import estate
from spillway import config_file

URL = "https://www.googleapis.com/compute/v1/projects/{}/zones/us-central1-a/instanceGroups/{}"


@pytest.fixture
def init(spillway, emulator):
    cloud = emulator.cloud
    cloud.add_mig("us-central1-a/base", "e2-medium", 3)
    for zone in "ab":
        cloud.add_mig(f"us-central1-{zone}/{zone}-burst-us-central1-{zone}", "e2-standard-4", 6)
    cloud.add_mig("us-central1-c/burst-c", instance_template("e2-standard-4", spot=True))
    cloud.add_mig("us-central1/burst-wide", "e2-standard-4")
    cloud.add_mig("us-central1-a/null", "e2-small", 1)
    return lambda *words: spillway("init", "--project", cloud.project, "--endpoint", emulator.url, *words)


def pools():
    return {p.name: (p.kind, p.min, p.max, len(p.migs)) for p in config_file.load("spillway.yaml").pools}


def test_nothing_is_elastic_unless_it_is_asked_for(init):
    assert "Nothing will scale yet" in init().stdout
    assert {kind for kind, *_ in pools().values()} == {"fixed"}
    assert "null" in pools()


def test_patterns_sort_the_migs_and_zonal_twins_share_a_pool(init, spillway, cloud):
    result = init("--fixed", "base", "--elastic", "*burst*", "--max", 8)
    assert pools() == {
        "base": ("fixed", 0, 0, 1),
        "burst-wide": ("fixed", 0, 0, 1),
        "burst": ("elastic", 0, 12, 2),
        "burst-2": ("elastic", 0, 8, 1),
    }
    assert "burst-wide stays fixed: it spans 3 zones" in result.stderr
    assert "pool burst cannot grow until you raise its max of 12" in result.stderr
    assert "#     - us-central1-a/null" in Path("spillway.yaml").read_text()
    assert (spillway("doctor").exit_code, cloud.writes) == (0, [])


@pytest.mark.parametrize(
    ("machine", "size", "most"),
    [
        ("e2-standard-4", 0, 10),
        ("e2-standard-4", 10, 15),
        ("e2-standard-4", 41, 62),
        ("a2-highgpu-8g", 0, 1),
        ("a2-highgpu-8g", 4, 6),
    ],
)
def test_a_pool_gets_room_to_grow_and_its_dearest_bill_is_stated(init, spillway, cloud, machine, size, most):
    cloud.add_mig("us-central1-a/work", machine, size)
    said = init("--elastic", "work").stdout
    assert pools() == {"work": ("elastic", 0, most, 1)}
    each, bill = (
        float(re.search(rf"{words} \$([\d,.]+)/h", Path("spillway.yaml").read_text())[1].replace(",", ""))
        for words in (f"is {machine}, about", "At its max it costs about")
    )
    assert bill == pytest.approx(most * each, rel=0.05)
    assert "/h if all reach their max" in said
    assert spillway("doctor", "--strict").exit_code == 0


def test_a_file_is_replaced_only_by_force(init):
    Path("spillway.yaml").write_text("mine")
    assert (init().exit_code, init("-o", "-").exit_code) == (1, 0)
    assert init("--force", "--elastic", "typo").exit_code == 2
    assert Path("spillway.yaml").read_text() == "mine"
    assert len(json.loads(init("--force", "--json").stdout)["pools"]) == len(pools()) == 5


def test_a_project_that_cannot_be_listed_writes_nothing(init, cloud):
    cloud.granted = set()
    result = init()
    assert (result.exit_code, "instanceGroupManagers.list" in result.stderr) == (1, True)
    assert not Path("spillway.yaml").exists()


def test_nodes_flags_keep_their_bounds(spillway):
    long = "x" * 60
    bounds = {"web": "1:9", "db": "3:3", f"{long}-a": "0:2", f"{long}-b": "0:4"}
    spillway("init", *(f"--nodes={sizes}:{URL.format('acme', name)}" for name, sizes in bounds.items()))
    assert config_file.load("spillway.yaml").project == "acme"
    assert pools() == {
        "web": ("elastic", 1, 9, 1),
        "db": ("fixed", 0, 0, 1),
        long[:35]: ("elastic", 0, 2, 1),
        f"{long[:35]}-2": ("elastic", 0, 4, 1),
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([f"9:1:{URL.format('p', 'a')}"], "min no more than max"),
        (["1:9:web"], "does not name a MIG"),
        (["1:9:us-central1-a/web"], "--project"),
        ([f"1:9:{URL.format(project, project)}" for project in "pq"], "p and q"),
        ([f"1:9:{URL.format('p', 'a')}"] * 2, "already listed"),
    ],
)
def test_nodes_flags_that_cannot_be_converted_are_refused(spillway, flags, cause):
    result = spillway("init", *(f"--nodes={flag}" for flag in flags))
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not Path("spillway.yaml").exists()


def test_the_config_simulates_each_pool_as_it_is_and_overrides_nothing(init, cloud):
    gpu = instance_template(
        "n1-standard-8", gpus={"nvidia-tesla-t4": 2}, labels={"team": "007"}, taints=("gpu=yes:NoSchedule",)
    )
    cloud.add_mig("us-central1-a/train", gpu, 1)
    init("--fixed", "base", "--elastic", "burst-c", "--elastic", "train")
    config = config_file.load("spillway.yaml")
    found = estate.from_config(config)
    base, burst, train = (found.machines[name] for name in ("base", "burst", "train"))
    assert (base.type, found.groups[0].target, found.notes) == ("e2-medium", 3, ())
    assert (burst.type, burst.spot, base.spot) == ("e2-standard-4", True, False)
    assert (train.allocatable.gpu, train.labels["team"], train.taints[0].key) == (2, "007", "gpu")
    assert f"n1-standard-8, about ${train.price:.3f}/h" in Path("spillway.yaml").read_text()
    assert all(p.template.model_fields_set <= {"machine_type", "spot"} and not p.price for p in config.pools)


@pytest.mark.parametrize(
    "edit", [("e2-standard-4, spot: true}", "e2-standard-4}"), ("e2-standard-4", "e2-standard-8")]
)
def test_another_machine_in_the_template_is_priced_afresh(init, edit):
    init("--elastic", "burst-c")
    path = Path("spillway.yaml")
    before = estate.from_config(config_file.load(path)).machines["burst"]
    path.write_text(path.read_text().replace(*(f"template: {{machine_type: {each}" for each in edit)))
    after = estate.from_config(config_file.load(path)).machines["burst"]
    assert after.price > 1.5 * before.price
    assert after.allocatable.cpu == pytest.approx(1000 * int(after.type[-1]), rel=0.05)
