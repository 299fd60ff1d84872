import json
import logging
import signal
import socket

import google.auth
import grpc
import pytest
from google.auth.exceptions import DefaultCredentialsError
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sandbox.emulator import Reply
from spillway import logs

SMALL, LARGE = "us-central1-a/small", "us-central1-b/large"


@pytest.fixture
def in_process(monkeypatch):
    """Keeps a `serve` that fails at its start from changing this process's logging and signals."""
    monkeypatch.setattr(logs, "configure", lambda *_: None)
    hangup = signal.getsignal(signal.SIGHUP)
    yield
    signal.signal(signal.SIGHUP, hangup)


def test_a_replica_that_nobody_calls_is_well_and_shows_nothing_it_should_not(install, caller, spillway):
    install.serve()
    assert [install.request(page).status_code for page in ("/healthz", "/readyz")] == [200, 200]
    health = health_pb2_grpc.HealthStub(caller.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert install.metric("active") == 0
    assert install.metric("waste_dollars_per_hour") is None
    result = spillway("status")
    assert (result.exit_code, "standing by" in result.stdout) == (0, True)

    assert {install.request("/status", verb).status_code for verb in ("POST", "PUT", "DELETE")} == {405}
    assert install.request("/status", data=b"x").status_code == 413
    assert install.request("/decisions?last=-1").status_code == 400
    assert install.request("/nodes?name=" + "x" * 20_000).status_code == 400

    install.write(token="hunter2", project="Hunter2")
    install.until(lambda: install.metric("config_valid") == 0)
    pages = "".join(install.request(page).text for page in ("/status", "/nodes", "/decisions", "/metrics"))
    assert "bad-config" in pages
    assert "the last good one is still in use" in spillway("status").stdout
    assert "hunter2" not in pages.lower()
    assert all({"event", "level", "timestamp"} <= line.keys() for line in install.logs())


def test_a_scale_up_shows_in_status_explain_and_the_metrics(install, caller, spillway):
    install.serve()
    caller.begin_loop()
    caller.increase(LARGE, 1)
    assert install.metric("expander_bypasses_total") == 1
    result = spillway("status")
    assert (result.exit_code, "scaled up without asking it" in result.stdout) == (1, True)

    assert caller.choose(LARGE, SMALL) == [SMALL]
    caller.increase(SMALL, 2)
    install.until(lambda: install.metric("vm_boot_seconds_count", pool="small") == 2)
    assert install.metric("cost_dollars_per_hour", pool="small", kind="elastic") == 0.28
    assert install.metric("expander_calls_total", outcome="chosen") == 1
    assert install.metric("rpc_duration_seconds_count", rpc="NodeGroupIncreaseSize") == 2
    assert install.metric("gce_call_duration_seconds_count", method="createInstances") == 2
    result = spillway("status", "--json")
    assert (result.exit_code, json.loads(result.stdout)["bill"]["elastic"]) == (0, 0.56)
    explained = spillway("explain", "large").stdout
    assert f"Chose {SMALL}" in explained
    assert "$0.1400/h more" in explained
    options = json.loads(spillway("explain", "--json").stdout)["decisions"][0]["options"]
    assert [(option["pool"], option["total"]) for option in options] == [("small", 0.14), ("large", 0.28)]
    assert spillway("explain", "nobody").exit_code == 1

    install.cloud.stock_out("us-central1-b")
    caller.increase(LARGE, 1)
    install.until(lambda: install.metric("group_banned", pool="large", group=LARGE))
    assert "ZONE_RESOURCE_POOL_EXHAUSTED" in spillway("status").stdout


def test_a_config_map_is_followed_and_a_removed_pool_keeps_its_vms(install, caller):
    folder = install.folder

    def publish(version, **changes):
        (folder / version).mkdir()
        install.write(folder / version / "spillway.yaml", **changes)
        (folder / "..next").symlink_to(version)
        (folder / "..next").replace(folder / "..data")

    install.path.unlink()
    install.path.symlink_to("..data/spillway.yaml")
    install.cloud.resize(LARGE, 2)
    publish("..v1")
    install.serve()
    base, small, _ = install.config["pools"]
    publish("..v2", pools=[base, small | {"max": 7}])
    install.until(lambda: install.metric("config_reloads_total", outcome="applied"))
    assert caller.begin_loop() == {"us-central1-a/base": (2, 2), SMALL: (0, 7)}

    publish("..v3", pools=[base, small | {"max": "lots"}])
    install.until(lambda: install.metric("config_reloads_total", outcome="refused"))
    assert caller.begin_loop()[SMALL] == (0, 7)
    assert any("pools[1].max" in line.get("error", "") for line in install.logs())
    assert (install.cloud.writes, install.cloud.mig(LARGE).target) == ([], 2)


def test_a_dry_run_changes_nothing_and_says_what_it_would_do(install, caller, spillway):
    install.config["pools"][1]["min"] = 2
    install.write()
    install.serve("--dry-run")
    assert caller.begin_loop()[SMALL] == (0, 0)
    with pytest.raises(grpc.RpcError, match="dry run"):
        caller.increase(SMALL, 1)
    assert f"grow {SMALL} from 0 to its minimum of 2" in spillway("status").stdout
    install.until(lambda: f"would grow {SMALL} from 0" in install.process.log)
    assert (install.process.stop(), install.cloud.writes) == (0, [])


def test_sigterm_finishes_an_accepted_write(install, caller):
    install.serve()
    caller.begin_loop()
    install.cloud.fail("unavailable", on="write", times=2)
    caller.increase(SMALL, 2)
    assert install.process.stop() == 0
    assert next(line for line in install.logs() if line["event"] == "stopping")["pending_writes"] == 1
    assert install.cloud.mig(SMALL).target == 2


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("key", ["http", "expander", "provider"])
def test_a_port_in_use_names_the_key_to_change(install, spillway, key):
    host, port = install.listen[key].split(":")
    with socket.create_server((host, int(port))):
        result = spillway("serve")
    assert (result.exit_code, f"change {key}.listen" in result.stderr) == (1, True)


@pytest.mark.usefixtures("in_process")
def test_a_missing_kubeconfig_stops_it(install, spillway):
    install.write(kubernetes={"kubeconfig": "absent.conf"})
    result = spillway("serve")
    assert (result.exit_code, "absent.conf" in result.stderr) == (1, True)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("command", ["serve", "doctor"])
def test_missing_credentials_come_with_the_remedy(install, spillway, monkeypatch, command):
    def nothing_found(*_, **__):
        raise DefaultCredentialsError("Your default credentials were not found. See the guide.")

    monkeypatch.setattr(google.auth, "default", nothing_found)
    monkeypatch.setattr("provider.gce.Gce", None)
    install.write(gce={})
    result = spillway(command)
    assert (result.exit_code, "set GOOGLE_APPLICATION_CREDENTIALS" in result.output) == (1, True)


def test_status_says_when_nothing_answers(install, spillway):
    result = spillway("status")
    assert (result.exit_code, f"no answer from http://{install.listen['http']}" in result.stderr) == (3, True)
    assert "is not this release" in spillway("status", "--url", install.config["gce"]["endpoint"]).stderr


def test_status_tells_a_busy_spillway_from_a_stranger(spillway, emulator, monkeypatch):
    monkeypatch.setattr(emulator.api, "handle", lambda *_: Reply(429, b"Too Many Requests"))
    result = spillway("status", "--url", emulator.url)
    assert (result.exit_code, "HTTP 429; try again" in result.stderr) == (3, True)


@pytest.mark.parametrize("style", ["json", "text"])
def test_a_log_record_is_one_line_with_its_fields(style, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.configure("info", style)
    logging.getLogger("provider.state").info("ordered %d", 2, extra={"group": "a\nb"})
    logging.getLogger("urllib3").debug("Authorization: Bearer")
    logging.captureWarnings(False)
    (line,) = capsys.readouterr().err.splitlines()
    assert "ordered 2" in line
    assert "a\\nb" in line
