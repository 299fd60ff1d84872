import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.config import text
from fleet.core import document
from fleet.core.document import ConfigError
from fleet.core.quantity import GIB
from spillway import config_file, config_schema

GOOD = """\
project: acme-prod
pools:
  - name: base
    kind: fixed
    selector: {rack: a}
  - name: burst
    kind: elastic
    max: 30
    migs: [us-central1-a/burst]
"""
SCHEMA = Path(__file__).parents[2] / "deploy/spillway.schema.json"


def faults(source):
    with pytest.raises(ConfigError) as caught:
        text.parse(source if isinstance(source, bytes) else source.encode())
    return caught.value.faults


@pytest.mark.parametrize(
    ("added", "line", "key", "remedy"),
    [
        ("    max: 3", 10, "pools[1].max", "already set on line 8"),
        ("    idle_tme: 3m", 10, "pools[1].idle_tme", "did you mean idle_time?"),
        ("    idleTime: 3m", 10, "pools[1].idleTime", "did you mean idle_time?"),
        ("    limits: {nodes: 3}", 10, "pools[1].limits", "indent it less"),
        ("    min: 010", 10, "pools[1].min", "octal"),
        ("    min: 1:30", 10, "pools[1].min", "not a whole number"),
        ("    min: 1.000", 10, "pools[1].min", "digits alone"),
        ("    min: yes", 10, "pools[1].min", "not a whole number"),
        ("    min: -1", 10, "pools[1].min", "at least 0"),
        ("    min:", 10, "pools[1].min", "has no value"),
        ("    min: 31", 10, "pools[1].min", "raise max"),
        ("    idle_time: 1:30", 10, "pools[1].idle_time", "give a unit"),
        ("    idle_time: 90", 10, "pools[1].idle_time", "give a unit"),
        ("    price: .nan", 10, "pools[1].price", "not a number"),
        ("    price: inf", 10, "pools[1].price", "not a number"),
        ("    price: 0,25", 10, "pools[1].price", "like 0.25"),
        ("    price: 1e-320", 10, "pools[1].price", "at least 0.0001"),
        ("    price: 1e308", 10, "pools[1].price", "at most 100000"),
        ("    class: web", 10, "pools[1].class", "'online'"),
        ("    utilisation: {above: 0.8}", 10, "pools[1].utilisation.above", "with its sign"),
        ("    utilisation: {above: 800%}", 10, "pools[1].utilisation.above", "at most 100%"),
        (
            "    schedules:\n      - cron: 0 8 * * *\n        min: 1",
            11,
            "pools[1].schedules[0].duration",
            "add",
        ),
        ("\tmin: 1", 10, "", "spaces, not tabs"),
        ("  - {name: burst, kind: fixed, selector: {a: b}}", 10, "pools[2].name", "rename one"),
        ("limits: {memory: 512m}", 10, "limits.memory", "like 512Mi"),
        ("limits: {memory: 4096}", 10, "limits.memory", "like 4096Mi"),
        ("limits: {memory: 4GB}", 10, "limits.memory", "4Gi"),
        ("limits: {nodes: !!python/name:os.getcwd ''}", 10, "limits.nodes", "remove the tag"),
        ("limits: {nodes: {{ .Values.nodes }}}", 10, "limits.nodes", "placeholder"),
        ("limits: *missing", 10, "limits", "define it"),
        ("limits: [1, 2\nhttp: {}", 10, "", "bracket"),
        ("headroom: [{name: web, cpu: 600Mi, pods: 1}]", 10, "headroom[0].cpu", "millicores"),
        ("features: {replace: maybe}", 10, "features.replace", "true or false"),
        ("provider:\n  listen: 0.0.0.0:8086", 11, "provider.listen", "add tls"),
        ("provider:\n  listen: :8086", 11, "provider.listen", "add tls"),
        ("provider: {listen: '[::]:8086'}", 10, "provider.listen", "add tls"),
        ("provider: {listen: '127.0.0.1.example:1'}", 10, "provider.listen", "not an IP address"),
        ("http: {listen: 9090}", 10, "http.listen", "host:port"),
        ("http: {listen: '127.0.0.1:70000'}", 10, "http.listen", "host:port"),
        ("http: {listen: '0.0.0.0:7000'}", 10, "http.listen", "move one"),
        ("load: {source: metrics-server, extender: {listen: ':9090'}}", 10, "load.extender.listen", "move"),
        ("gce: {endpoint: 'localhost:8900'}", 10, "gce.endpoint", "not a URL"),
        ("gce:\n  endpoint:", 11, "gce.endpoint", "has no value"),
        ("---\nlimits: {nodes: 3}", 11, "", "second document"),
    ],
)
def test_a_fault_has_its_line_key_and_remedy(added, line, key, remedy):
    (fault,) = faults(f"{GOOD}{added}\n")
    assert (fault.line, fault.key) == (line, key)
    assert remedy in fault.message


@pytest.mark.parametrize("value", ["no", "on", "true", "1.10", "1_000", "1e3", "0x1F", "2027-01-02", "'010'"])
def test_a_label_stays_as_it_was_typed(value):
    config = text.parse(GOOD.replace("rack: a", f"on: {value}").encode())
    assert config.pools[0].selector == {"on": value.strip("'")}


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.replace("\n", "\r\n").encode(),
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        f"---\n{GOOD}---\n".encode(),
        f"{GOOD}headroom:\n  # - name: web\nlimits:\n".encode(),
        GOOD.replace("30", '"30"').encode(),
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(saved):
    assert text.parse(saved).model_dump() == text.parse(GOOD.encode()).model_dump()


def test_switches_sizes_and_merges_are_read():
    source = GOOD.replace("  - name: burst", "  - &usual\n    name: burst") + (
        "  - {<<: *usual, name: spot, migs: [us-central1-a/spot]}\n"
        "features: {replace: no, interrupt_jobs: on}\nlimits: {memory: 1.5Gi}\n"
    )
    config = text.parse(source.encode())
    assert (config.pools[2].name, config.pools[2].max) == ("spot", 30)
    assert (config.features.replace, config.features.interrupt_jobs) == (False, True)
    assert config.limits.memory == 1.5 * GIB


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
LADDER = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (BOMB, "fewer aliases"),
        (LADDER, "nested over"),
        ("a: &a [*a]", "no &a is complete"),
        ("[" * 500_000, "nest"),
        ("#" * (document.MAX_BYTES + 1), "1 MiB"),
        ("# caf\xe9\n".encode("cp1252") + GOOD.encode(), "save it as UTF-8"),
        ("# nothing\n", "empty"),
        ("- a", "not a configuration"),
        (f"```yaml\n{GOOD}```", "Markdown fence"),
        (GOOD.replace("project: ", "project:\xa0"), "no-break space"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_a_file_that_is_no_configuration_is_refused_with_the_cause(source, cause):
    assert cause in faults(source)[0].message


PIECES = [
    *"[]{}:,-&*!|>'\"#%?~\n\t 0",
    "<<: ",
    "\n    min: ",
    "\nload: ",
    "\nheadroom: ",
    "\x00",
    "é",
    "null",
]


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, len(GOOD)), st.integers(0, 6), st.sampled_from(PIECES)), max_size=4))
def test_any_slip_gives_a_configuration_or_a_fault(edits):
    source = GOOD
    for at, cut, piece in edits:
        source = source[:at] + piece + source[at + cut :]
    with contextlib.suppress(ConfigError):
        assert text.parse(source.encode()).pools


ODD = [
    "",
    "[]",
    "{}",
    "[[a]]",
    "{a: [b]}",
    "-1",
    "9" * 400,
    "1e999",
    "nan",
    "٣",
    "../..",
    "~x/",
    '"\\0"',
    "'['",
]


def places(schema, node):
    """A file in flow style for every key that the schema knows, with `@` as that key's value."""
    node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    yield "@"
    for key, inner in node.get("properties", {}).items():
        yield from (f"{{{key}: {place}}}" for place in places(schema, inner))
    for inner in node.get("anyOf", ()):
        yield from places(schema, inner)
    if "items" in node:
        yield from (f"[{place}]" for place in places(schema, node["items"]))
    if isinstance(inner := node.get("additionalProperties"), dict):
        yield from (f"{{a: {place}}}" for place in places(schema, inner))


def test_no_value_under_any_key_gives_a_traceback():
    schema = json.loads(SCHEMA.read_text())
    for place in set(places(schema, schema)):
        for value in ODD:
            assert all(fault.line == 1 for fault in faults(place.replace("@", value))), (place, value)


def test_paths_start_from_the_folder_of_the_link_not_of_its_target(tmp_path):
    (tmp_path / "etc/..v1").mkdir(parents=True)
    (tmp_path / "etc/..v1/s.yaml").write_text(GOOD + "expander: {tls: {cert: tls.crt, key: /keys/tls.key}}")
    (tmp_path / "etc/s.yaml").symlink_to("..v1/s.yaml")
    tls = config_file.load("etc/s.yaml").expander.tls
    assert (tls.cert, tls.key) == (tmp_path / "etc/tls.crt", Path("/keys/tls.key"))


def test_validate_lists_every_fault(spillway):
    Path("spillway.yaml").write_text(GOOD.replace("30", "many") + '"\\e[2J": 1\n')
    result = spillway("validate")
    assert result.exit_code == 2
    assert "spillway.yaml:8: pools[1].max: 'many' is not a whole number" in result.stderr
    assert "spillway.yaml:10: \\x1b[2J: unknown key" in result.stderr
    assert [fault["line"] for fault in json.loads(spillway("validate", "--json").stdout)["faults"]] == [8, 10]


def test_validate_shows_what_it_understood(spillway):
    Path("other.yaml").write_text(GOOD + "    idle_time: 1m30s\n    disruption_budget: 10%\n")
    assert "burst  elastic  0 to 30" in spillway("validate", "other.yaml").stdout
    pool = json.loads(spillway("validate", "-c", "other.yaml", "--json").stdout)["config"]["pools"][1]
    assert (pool["idle_time"], pool["disruption_budget"]["value"]) == (90, 0.1)
    assert pool["migs"][0]["name"] == "burst"


@pytest.mark.parametrize("path", ["absent.yaml", "."])
def test_an_unreadable_file_is_named(spillway, path):
    result = spillway("validate", path)
    assert (result.exit_code, f"{path}: cannot be read" in result.stderr) == (2, True)


def test_the_published_schema_is_current(spillway):
    assert SCHEMA.read_text() == config_schema.text(), "run: uv run python -m spillway.config_schema"
    assert spillway("schema").stdout == SCHEMA.read_text()


def test_the_schema_gives_defaults_as_they_are_typed(spillway):
    load = json.loads(spillway("schema").stdout)["$defs"]["Load"]["properties"]
    assert (load["window"]["default"], load["memory"]["default"]) == ("10m", "85%")
