"""What the chart renders. No cluster is needed."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from controllers import load, rbac
from fleet.capacity.headroom import NAMESPACE
from fleet.config import text
from fleet.config.load import Extender
from fleet.core import marks
from fleet.model import ca_flags
from spillway.cli import main
from testkit.chart import CHART, ChartError, Rendering, containers, helm

ROOT = Path(__file__).parents[2]
IMAGE = {"image": {"repository": "spillway"}}
FILE = "project: acme-prod\npools:\n  - {name: burst, kind: elastic, max: 3, migs: [us-central1-a/burst]}\n"
SPLIT = {"enabled": True}


def render(more="", **values):
    return Rendering(IMAGE | {"configFile": FILE + more} | values)


def config_text(chart):
    return chart.find("ConfigMap", "spillway")["data"]["spillway.yaml"]


def config(chart):
    return text.parse(config_text(chart).encode(), Path("/etc/spillway"))


def flags(chart):
    return ca_flags.read_flags(chart.container("cluster-autoscaler")["args"])


def rights(rules):
    return {
        (group, resource, verb)
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_the_example_passes_lint_and_holds_a_valid_configuration():
    example = f"--values={CHART / 'example-values.yaml'}"
    helm("lint", "--strict", "--kube-version=1.34.0", CHART, example)
    assert [pool.name for pool in config(Rendering(None, example)).pools] == ["base", "burst"]


def test_the_chart_names_this_release():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert render().container("spillway")["image"] == f"spillway:{version}"


@pytest.mark.parametrize(
    ("release", "more", "split"),
    [
        *((release, "", False) for release in ca_flags.RELEASES),
        *(
            ("1.36", f"features: {{hold_and_release: {word}}}", False)
            for word in ("false", "0", "'Off'", "on")
        ),
        ("1.30", "", True),
    ],
)
def test_the_autoscaler_gets_what_spillway_flags_prints(tmp_path, release, more, split):
    chart = render(more, autoscaler={"version": release}, split={"enabled": split})
    (tmp_path / "spillway.yaml").write_text(config_text(chart))
    words = ["flags", "--json", "--in-pod", f"--release={release}", f"--config={tmp_path}/spillway.yaml"]
    words += ["--cloud-config=/etc/autoscaler/cloud.yaml", *["--host=spillway.kube-system.svc"] * split]
    printed = json.loads(CliRunner().invoke(main, words).stdout)
    wanted, given = ca_flags.read_flags(printed["flags"]), flags(chart)
    for flag in ("address", "namespace", "leader-elect-resource-name", "status-config-map-name"):
        del given[flag]
    if split:
        # Its pod holds the authority's certificate, and never the server's Secret.
        wanted |= {"grpc-expander-cert": "/etc/spillway-tls/ca.crt"}
    assert given == wanted
    cloud = yaml.safe_load(chart.find("ConfigMap", "spillway-autoscaler")["data"]["cloud.yaml"])
    assert cloud["address"] == printed["cloud_config"]["address"]
    assert cloud.keys() == printed["cloud_config"].keys()
    assert ca_flags.release_of(chart.container("cluster-autoscaler")["image"].partition(":")[2]) == release


def test_the_autoscaler_follows_the_cluster_unless_it_is_named():
    def tag(**autoscaler):
        chart = Rendering(
            IMAGE | {"configFile": FILE, "autoscaler": autoscaler}, "--kube-version=v1.31.9-gke.12"
        )
        return chart.container("cluster-autoscaler")["image"].partition(":")[2]

    assert tag().startswith("v1.31.")
    assert tag(version="1.33.2") == tag(version="v1.33.2") == "v1.33.2"


def test_extra_flags_override_and_keep_their_values():
    extra = {"scan-interval": "5s", "max-nodes-total": 6400000, "skip-nodes-with-system-pods": False, "v": 0}
    given = flags(render(autoscaler={"extraFlags": extra}))
    assert [given[flag] for flag in extra] == ["5s", "6400000", "false", "0"]


@pytest.mark.parametrize("values", [{}, {"split": SPLIT}])
def test_spillway_is_told_the_autoscalers_version_and_arguments(values):
    extra = {"skip-nodes-with-local-storage": False, "startup-taint": ["acme.io/a", "acme.io/b"]}
    chart = render(autoscaler={"version": "1.33", "extraFlags": extra}, **values)
    told, container = config(chart).autoscaler, chart.container("cluster-autoscaler")
    assert container["image"].endswith(f":v{told.version}")
    assert list(told.flags) == container["args"]
    assert {"--startup-taint=acme.io/a", "--startup-taint=acme.io/b"} < set(told.flags)


def test_a_dry_run_is_told_of_the_autoscaler_that_would_run_and_needs_no_known_release():
    assert config(render(dryRun=True)).autoscaler == config(render()).autoscaler
    assert config(render(dryRun=True, autoscaler={"version": "1.29"})).autoscaler.version == ""


def test_spillway_starts_first_and_stops_last():
    chart = render()
    (spillway,) = chart.pod("spillway")["initContainers"]
    assert (spillway["name"], spillway["restartPolicy"]) == ("spillway", "Always")
    assert spillway["startupProbe"]["httpGet"]["path"] == "/readyz"
    assert config(chart).provider.address.loopback
    assert config(chart).expander.address.loopback


@pytest.mark.parametrize("values", [{}, {"split": SPLIT}])
def test_the_autoscaler_has_its_own_liveness_at_stock_limits_and_a_watchdog_on_its_lease(values):
    chart = render(autoscaler={"lease": "ours"}, **values)
    beside = containers(chart.pod("cluster-autoscaler"))
    assert beside["cluster-autoscaler"]["livenessProbe"]["httpGet"] == {"path": "/health-check", "port": 8085}
    assert not {"max-inactivity", "max-failing-time"} & flags(chart).keys()
    assert beside["watchdog"]["args"] == ["--address=127.0.0.1:8085", "--lease=kube-system/ours"]


@pytest.mark.parametrize("values", [{}, {"split": SPLIT, "credentialsSecret": "gce"}, {"dryRun": True}])
def test_every_pod_is_confined(values):
    for workload in render(**values).of("Deployment", "Job"):
        pod = workload["spec"]["template"]
        assert marks.HOT.key in [each["key"] for each in pod["spec"]["tolerations"]]
        for container in containers(pod["spec"]).values():
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["requests"].keys() == {"cpu", "memory"}


@pytest.mark.parametrize("values", [{}, {"split": SPLIT}])
def test_no_pod_of_the_release_keeps_its_node_from_being_handed_back(values):
    chart = render(**values)
    budgets = [each["spec"] for each in chart.of("PodDisruptionBudget")]
    for deployment in (each["spec"] for each in chart.of("Deployment")):
        pod = deployment["template"]
        assert [each["maxUnavailable"] for each in budgets if each["selector"] == deployment["selector"]] == [
            1
        ]
        assert "cluster-autoscaler.kubernetes.io/safe-to-evict" not in pod["metadata"]["annotations"]
        assert all(v["emptyDir"]["medium"] == "Memory" for v in pod["spec"]["volumes"] if "emptyDir" in v)


def test_spillway_has_the_rights_that_its_parts_ask_for_and_no_more():
    def granted(more=""):
        rules = render(more).find("ClusterRole", "spillway")["rules"]
        return rights(rule for rule in rules if rule.get("resourceNames") != [NAMESPACE])

    assert granted() == rights([*rbac.RULES, rbac.PAUSE])
    assert rbac.PAUSE in render().find("ClusterRole", "spillway")["rules"]
    sources = [granted(f"load: {{source: {source}}}") for source in ("metrics-server", "custom-metrics")]
    assert [each - granted() for each in sources] == [rights([rule]) for rule in load.RULES]


def test_a_dry_run_has_no_autoscaler_and_cannot_write():
    chart = render(dryRun=True)
    assert [list(containers(each["spec"]["template"]["spec"])) for each in chart.of("Deployment")] == [
        ["spillway"]
    ]
    assert "--dry-run" in chart.container("spillway")["args"]
    lasting = [role for role in chart.of("Role", "ClusterRole") if "annotations" not in role["metadata"]]
    assert {verb for role in lasting for _, _, verb in rights(role["rules"])} == {"get", "list", "watch"}


def test_placeholders_get_the_priority_that_they_state():
    made = render().find("PriorityClass", NAMESPACE)
    assert (made["value"], made["preemptionPolicy"]) == (marks.PLACEHOLDER_PRIORITY, "Never")


def test_pods_are_replaced_only_for_what_a_reload_cannot_change():
    def pod(chart):
        return chart.find("Deployment", "spillway")["spec"]["template"]

    before = pod(render())
    assert pod(render("limits: {nodes: 5}\nheadroom: [{name: web, cpu: 1, memory: 1Gi, pods: 2}]")) == before
    assert pod(render(configFile=FILE.replace("acme-prod", "acme-test"))) != before
    assert pod(render("features: {hold_and_release: false}")) != before


def test_the_extender_is_exposed_where_it_listens():
    def ports(listen, **values):
        chart = render(f"load: {{source: metrics-server, extender: {listen}}}", **values)
        return {port["name"]: port["port"] for port in chart.find("Service", "spillway")["spec"]["ports"]}

    assert ports("{listen: ':8999'}")["extender"] == 8999
    assert Extender().address.loopback
    assert "extender" not in ports("{}", hostNetwork=True)


def test_named_secrets_are_used_and_none_is_made():
    chart = render(split=SPLIT | {"serverSecret": "server", "clientSecret": "client"})
    assert not chart.of("Secret")
    for container, secret in (("spillway", "server"), ("cluster-autoscaler", "client")):
        assert [v["secret"]["secretName"] for v in chart.pod(container)["volumes"] if "secret" in v] == [
            secret
        ]


def test_an_ipv6_cluster_gets_addresses_that_parse():
    chart = render(listenAddress="::", split=SPLIT)
    assert (config(chart).provider.listen, flags(chart)["address"]) == ("[::]:8086", "[::]:8085")
    assert {"name": "SPILLWAY_URL", "value": "http://[::1]:9090"} in chart.container("spillway")["env"]


def test_the_monitoring_objects_carry_the_shipped_files():
    chart = render(monitoring={"operator": True, "dashboard": True, "labels": {"release": "metrics"}})
    rules, board = chart.find("PrometheusRule", "spillway"), chart.find("ConfigMap", "spillway-dashboard")
    assert rules["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert json.loads(board["data"]["spillway.json"]) == json.loads(
        (CHART / "files/dashboard.json").read_text()
    )
    assert chart.find("PodMonitor", "spillway")["metadata"]["labels"]["release"] == "metrics"


@pytest.mark.parametrize(
    "saved",
    [
        FILE.replace("\n", "\r\n"),
        "\ufeff" + FILE,
        "---\n" + FILE.rstrip(),
        "# {{ .Values }} größe\n\n" + FILE,
    ],
    ids=["crlf", "bom", "marker and no last newline", "comment"],
)
def test_a_file_is_kept_as_it_was_saved(tmp_path, saved):
    (tmp_path / "spillway.yaml").write_bytes(saved.encode())
    chart = Rendering(IMAGE, f"--set-file=configFile={tmp_path}/spillway.yaml")
    assert config_text(chart).startswith(saved)
    assert config(chart) == config(render())


@settings(max_examples=15)
@given(st.text(st.characters(codec="utf-8", exclude_categories=["C", "Zl", "Zp"]), max_size=30))
def test_a_users_text_stays_text(words):
    values = {"podAnnotations": {"note": words}, "autoscaler": {"extraFlags": {"cluster-name": words}}}
    chart = render(f"# {words}\n", **values)
    assert (
        chart.find("Deployment", "spillway")["spec"]["template"]["metadata"]["annotations"]["note"] == words
    )
    assert f"--cluster-name={words}" in chart.container("cluster-autoscaler")["args"]
    assert f"--cluster-name={words}" in config(chart).autoscaler.flags
    assert f"# {words}\n" in config_text(chart)


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"image": {"repository": ""}}, "build the Dockerfile"),
        ({"image": {"repository": "spillway:1"}}, "repository"),
        ({"configFile": ""}, "--set-file configFile"),
        ({"config": {"project": "acme-prod"}}, "once"),
        ({"configFile": "spillway.yaml"}, "--set-file, not --set"),
        ({"configFile": FILE + "\tlimits: {}"}, "spillway validate"),
        ({"configFile": FILE + "http: {listen: ':80'}"}, "takes care of `http`"),
        ({"configFile": FILE + "kubernetes: {kubeconfig: admin.conf}"}, "takes care of `kubernetes`"),
        ({"configFile": FILE + "autoscaler: {version: '1.36'}"}, "takes care of `autoscaler`"),
        ({"configFile": json.dumps(yaml.safe_load(FILE))}, "one YAML document"),
        ({"configFile": FILE + "---\n"}, "one YAML document"),
        ({"configFile": FILE + "load: {source: metrics-server, extender: {}}"}, "load.extender.listen"),
        ({"autoscaler": {"version": "1.29"}}, "1.30, 1.31"),
        ({"autoscaler": {"extraFlags": {"--v": 4}}}, "--v"),
        ({"split": SPLIT | {"serverSecret": "server"}}, "or neither"),
        ({"dryrun": True}, "dryrun"),
        ({"dryRun": "false"}, "dryRun"),
    ],
)
def test_bad_values_are_refused_with_the_remedy(values, remedy):
    with pytest.raises(ChartError, match=remedy):
        render(**values)
