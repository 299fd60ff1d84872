"""The configuration and what creates the pools: each parses, and users' text stays text."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.catalog.machines import Vm
from fleet.config import Config
from fleet.config import text as config_parser
from fleet.config.migs import Mig
from fleet.core.constraints import Taint
from fleet.core.machine_types import parse_type
from fleet.core.resources import NOTHING
from simulator import estate
from spillway.recommend import config_text, creators, siblings
from spillway.recommend.creators.order import Order
from spillway.recommend.today import Supply, Today
from spillway.recommend.trials import Addition

ZONE = "us-central1-a"
ORDER = Order(
    "g2-standard-8",
    Vm(parse_type("g2-standard-8"), ZONE, True, "nvidia-l4", 1),
    *("acme", "prod", "us-central1", False, "gpu", {ZONE: Mig(ZONE, "gpu-a")}, True),
    {"team": "no", "version": "1.10"},
    [Taint("dedicated", "", "NoSchedule")],
    7,
)
ODD = st.lists(st.sampled_from([*"a'\"\\\n #`;{}é", "${x}", "%{if}", "$(id)", ": ", "\n---\n"])).map("".join)
POOL = {"name": "like", "kind": "elastic", "max": 9, "min": 2, "price": 0.1, "migs": [f"{ZONE}/like"]}
POOL["template"] = {"machine_type": "e2-standard-4", "cpu": "3", "labels": {"team": "no"}}
DOCUMENT = {"project": "acme", "pools": [POOL], "limits": {"nodes": 50}}


def addition(place=0):
    config = Config.model_validate(DOCUMENT)
    like = Supply(config.pools[0], estate.from_config(config).groups, NOTHING)
    (line,) = siblings.lines(config, [like])
    return config, Addition(line.options[place % len(line.options)].as_pool(config.pools), like)


def run(script, described):
    """The calls that a script makes, with functions in place of gcloud and curl."""
    if not shutil.which("jq"):
        pytest.skip("jq is not installed")
    stand_ins = """
        note() { jq -cn '$ARGS.positional' --args -- "$@" >> calls; }
        gcloud() { note "$@"; case "$*" in *--format=json*) echo "$DESCRIBED";; *) echo answer;; esac; }
        curl() { note curl "${@: -1}" "$(cat)"; echo '{"name": "operation"}'; }
    """
    Path("calls").write_text("")
    env = os.environ | {"DESCRIBED": json.dumps(described)}
    subprocess.run(["bash", "-c", stand_ins + script], env=env, check=True, capture_output=True)
    return [json.loads(line) for line in Path("calls").read_text().splitlines()]


@settings(max_examples=25, derandomize=True)
@given(
    st.integers(0, 999),
    st.sampled_from([None, False, True]),
    st.sampled_from([2, 4]),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_a_configuration_gains_the_pool_however_it_was_written(
    place, flow, indent, sort, code, newline, ends
):
    config, added = addition(place)
    text = yaml.safe_dump(DOCUMENT, default_flow_style=flow, indent=indent, sort_keys=sort)
    text = ("# Mine é.\n" + text if ends else text.rstrip()).replace("\n", newline)
    written = config_text.extended(text.encode(code), [added])
    new = config_parser.parse(written.encode())
    assert (new.pools[0], new.limits) == (config.pools[0], config.limits)
    pool, machine = new.pools[1], added.supply.machine
    assert (pool.name, pool.min, pool.template.labels) == (added.supply.pool.name, 0, {"team": "no"})
    assert (pool.template.cpu, pool.price) == (machine.allocatable.cpu, round(machine.price, 5))
    assert flow or all(line in written for line in text.splitlines())


@settings(max_examples=15, derandomize=True)
@given(ODD, ODD)
def test_a_first_configuration_is_valid_whatever_the_pools_are_called(name, project):
    config, (supply, like) = addition()
    like = like._replace(pool=like.pool.model_copy(update={"name": name, "migs": (Mig(ZONE, name),)}))
    today = Today(config.model_copy(update={"project": project}), [like], [])
    written = config_text.first(today, [Addition(supply, like)], Counter())
    assert config_parser.parse(written.encode()).pools[1].name == supply.pool.name


@settings(max_examples=25, derandomize=True)
@given(ODD)
def test_users_text_stays_text_in_yaml_and_hcl(odd):
    order = ORDER._replace(project=odd, like=odd, cluster=odd, labels={"k": odd})
    (group,) = yaml.safe_load_all(creators.write("kops", [order]))
    assert (group["metadata"]["labels"], group["spec"]["nodeLabels"]["k"]) == (
        {"kops.k8s.io/cluster": odd},
        odd,
    )
    for on_gke in (False, True):
        written = re.sub("(?m)^#.*", "", creators.write("terraform", [order._replace(on_gke=on_gke)]))
        strings = re.findall(r'"(?:[^"\\\n]|\\.)*"', written)
        assert not any(re.search(r"(?<![$])\$\{|(?<!%)%\{", each) for each in strings)
        assert odd in [json.loads(each).replace("$${", "${").replace("%%{", "%{") for each in strings]
        code = re.sub(r'"(?:[^"\\\n]|\\.)*"', "", written)
        assert re.fullmatch(r"[\w\s=.,:()\[\]{}]*", code)
        assert code.count("{") == code.count("}")


def test_a_kops_group_has_the_machine_gpus_spot_choice_labels_and_taints():
    assert yaml.safe_load(creators.write("kops", [ORDER]))["spec"] == {
        "role": "Node",
        "machineType": "g2-standard-8",
        "minSize": 0,
        "maxSize": 7,
        "zones": [ZONE],
        "rootVolumeSize": 100,
        "nodeLabels": {"kops.k8s.io/instancegroup": "g2-standard-8", "team": "no", "version": "1.10"},
        "gcpProvisioningModel": "SPOT",
        "guestAccelerators": [{"acceleratorType": "nvidia-l4", "acceleratorCount": 1}],
        "taints": ["dedicated:NoSchedule"],
    }


def test_the_gcloud_script_copies_the_template_but_for_its_machine_and_makes_an_empty_mig():
    odd, kept = (
        "a'b $(touch run)\n`touch run`",
        {"metadata": {"items": [{"key": "k", "value": "$(touch run)"}]}},
    )
    template = {"name": "old", "id": "1", "properties": kept | {"machineType": "x", "guestAccelerators": []}}
    calls = run(creators.write("gcloud", [ORDER._replace(like=odd, migs={ZONE: Mig(ZONE, odd)})]), template)
    insert = next(call for call in calls if call[1].endswith("/projects/acme/global/instanceTemplates"))
    name = f"g2-standard-8-{ZONE}"
    assert json.loads(insert[2]) == {"name": name, "properties": kept | {"machineType": "g2-standard-8"}}
    assert calls[0][4:6] == [odd, f"--zone={ZONE}"]
    assert {"create", f"--template={name}", "--size=0"} <= set(calls[-1])
    assert not Path("run").exists()


def test_the_gke_script_copies_the_disks_account_and_gpu_settings():
    gpus = {"gpuDriverInstallationConfig": {"gpuDriverVersion": "LATEST"}}
    config = {
        "diskType": "pd-ssd",
        "diskSizeGb": 200,
        "serviceAccount": "$(touch run)",
        "accelerators": [gpus],
    }
    _, create, _ = run(creators.write("gke", [ORDER._replace(on_gke=True)]), {"config": config})
    assert create == [
        *("container", "node-pools", "create", "g2-standard-8", "--num-nodes=0", "--project=acme"),
        *("--location=us-central1", "--cluster=prod", "--machine-type=g2-standard-8"),
        *(f"--node-locations={ZONE}", "--node-labels=team=no,version=1.10"),
        *("--node-taints=dedicated=:NoSchedule", "--spot", "--disk-type=pd-ssd", "--disk-size=200"),
        *("--service-account=$(touch run)", "--accelerator=type=nvidia-l4,count=1,gpu-driver-version=latest"),
    ]
