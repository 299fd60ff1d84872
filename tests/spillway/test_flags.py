import json
import subprocess

import pytest
import yaml

from fleet.model import ca_flags
from spillway import config_file
from spillway.checks.flags import objections
from testkit import tools


def flags(spillway, *words):
    return ca_flags.read_flags(spillway("flags", *words).stdout.split())


def test_busy_nodes_are_exposed_only_where_spillway_holds_them(install, spillway):
    threshold = "scale-down-utilization-threshold"
    assert threshold not in flags(spillway)
    assert flags(spillway, "--in-pod")[threshold] == "1.01"
    install.write(kubernetes={"kubeconfig": "admin.conf"})
    assert flags(spillway)[threshold] == "1.01"
    install.write(features={"hold_and_release": False})
    assert threshold not in flags(spillway)


def test_a_split_install_gets_its_host_and_client_certificate(install, spillway, tmp_path):
    assert "on loopback" in spillway("flags", "--host", "spillway.svc").stderr
    tls = {"cert": "tls.crt", "key": "tls.key"}
    install.write(
        provider={"listen": "0.0.0.0:8086", "tls": tls | {"client_ca": "ca.crt"}},
        expander={"listen": "0.0.0.0:7000", "tls": tls},
    )
    words = "--host", "spillway.svc", "--cloud-config", "/ca/cloud.yaml"
    printed = json.loads(spillway("flags", *words, "--json").stdout)
    assert "--grpc-expander-url=spillway.svc:7000" in printed["flags"]
    assert f"--grpc-expander-cert={tmp_path}/tls.crt" in printed["flags"]
    assert yaml.safe_load(spillway("flags", *words, "--print-cloud-config").stdout) == {
        "address": "spillway.svc:8086",
        "cert": "/ca/client.crt",
        "key": "/ca/client.key",
        "cacert": "/ca/ca.crt",
    }
    assert flags(spillway)["grpc-expander-url"] == "127.0.0.1:7000"


@pytest.mark.parametrize(
    ("release", "code"), [("1.30", 0), ("v1.36.1", 0), ("1.29", 2), ("1.3", 2), ("x", 2)]
)
def test_only_a_supported_release_gets_flags(install, spillway, release, code):
    assert spillway("flags", "--release", release).exit_code == code


@pytest.mark.parametrize("binary", tools.named_autoscalers(), ids=lambda path: path.name)
def test_the_real_autoscaler_takes_every_flag(install, spillway, binary):
    printed = spillway("flags", "--in-pod", "--release", tools.release_of(binary)).stdout.split()
    # It parses from the left and stops at the first flag it cannot take, so it has to get as far as ours.
    result = subprocess.run([binary, *printed, "--end-of-the-list"], capture_output=True, text=True)
    assert "unknown flag: --end-of-the-list" in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("more", "holding", "serious"),
    [
        ("", True, []),
        ("--enforce-node-group-min-size --scale-down-delay-after-add 0m --v=4", True, []),
        ("--cloud-provider=gce", True, [True]),
        ("--expander=least-waste,grpc", True, [True]),
        ("--expander=grpc", True, [False]),
        ("--scale-down-unneeded-time=10m", True, [False]),
        ("--balance-similar-node-groups", True, [False]),
        ("--new-pod-scale-up-delay=2m", True, []),
        ("--expendable-pods-priority-cutoff=-1", True, [True]),
        ("", False, [True, True]),
    ],
)
def test_objections_to_a_command_line(install, spillway, more, holding, serious):
    install.write(headroom=[{"name": "web", "cpu": 1, "pods": 1}])
    given = ca_flags.read_flags(f"{spillway('flags', '--in-pod').stdout} {more}".split())
    assert [each.serious for each in objections(config_file.load(install.path), given, holding)] == serious
