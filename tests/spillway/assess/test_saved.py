import gzip
import io
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from spillway.assess import saved
from testkit.saved_clusters import SavedCluster


def sample():
    cluster = SavedCluster()
    node = cluster.node("main", labels={"odd": "=", "on": "true", "number": "010", "city": "Zürich"})
    cluster.pod("web", node, cpu="2")
    return cluster


LISTING = sample().listing()
ITEMS, JSON, YAML = (
    LISTING["items"],
    json.dumps(LISTING, indent=4),
    yaml.safe_dump(json.loads(json.dumps(LISTING))),
)
APART = [LISTING | {"items": [item]} for item in json.loads(json.dumps(ITEMS))]
FORMS = {
    "yaml": YAML,
    "yaml after a warning": "Warning: v1 Endpoints is deprecated\n" + YAML,
    "yaml with aliases": yaml.safe_dump(LISTING),
    "yaml with a bare equals sign": YAML.replace("'='", "="),
    "yaml without quotes": YAML.replace("'2'", "2").replace("'true'", "true").replace("'010'", "010"),
    "yaml documents": yaml.safe_dump_all(ITEMS) + "---\n",
    "yaml appended": "".join(map(yaml.safe_dump, APART)),
    "json appended": "".join(json.dumps(each, indent=4) for each in APART),
    "json twice": JSON + "\n" + JSON,
    "json lines": "\n".join(map(json.dumps, ITEMS)),
    "json array": json.dumps(ITEMS),
    "the API server's lists": "".join(
        json.dumps({"kind": f"{item['kind']}List", "items": [{k: v for k, v in item.items() if k != "kind"}]})
        for item in ITEMS
    ),
    "powershell json": JSON.replace("\n", "\r\n").encode("utf-16"),
    "powershell yaml": YAML.replace("\n", "\r\n").encode("utf-16"),
    "byte order mark": JSON.encode("utf-8-sig"),
    "gzip": gzip.compress(JSON.encode()),
}


def read(data):
    objects = {}
    saved.read(io.BytesIO(data.encode() if isinstance(data, str) else data), objects)
    whole = {kind: [json.loads(bytes(raw)) for raw in found.values()] for kind, found in objects.items()}
    return {kind: [each | {"kind": ""} for each in found] for kind, found in whole.items()}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_saving_gives_the_same_objects(form):
    assert list(read(JSON)) == ["nodes", "deployments", "pods"]
    assert read(FORMS[form]) == read(JSON)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 200)}]\n" for n in range(1, 9))
FAULTS = {
    "": "is empty",
    JSON[:-200]: "cut short",
    YAML[: YAML.index("  status:")]: "cut short",
    gzip.compress(JSON.encode())[:-30]: "cut short",
    JSON + "\nError from server (Forbidden)": f"line {JSON.count(chr(10)) + 2} is not valid JSON",
    "Warning: v1 Endpoints is deprecated\n" + JSON: "is not valid YAML",
    "NAME   STATUS\nn1     Ready\n": "not the output of `kubectl get`",
    "project: acme\npools: []\n": "no kind or no name",
    YAML.replace("kind: Node", "kind: Node."): "item 1 of its list: 'Node.' is not a kind",
    "[" * 100_000: "not the output of `kubectl get`",
    "a: " + "[" * 150 + "]" * 150: "nested too deeply",
    BOMB: "aliases stand for too much",
    b"\x89PNG\r\n\x1a\n\x00\x01": "not text",
}


@pytest.mark.parametrize(("data", "message"), FAULTS.items(), ids=range(len(FAULTS)))
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(data, message):
    with pytest.raises(saved.BadSnapshot, match=message):
        read(data)


def test_finished_pods_are_left_out_and_objects_without_uids_stay_apart():
    cluster = sample()
    for phase in ("Succeeded", "Failed", "Running"):
        cluster.pod("report", "n", "Job")["status"]["phase"] = phase
    for item in cluster.items:
        del item["metadata"]["uid"]
    assert len({pod["metadata"]["uid"] for pod in read(json.dumps(cluster.listing()))["pods"]}) == 2


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_yaml_means_what_the_same_json_does(value):
    item = {"kind": "Pod", "metadata": {"name": "a", "uid": "a"}, "spec": value}
    assert read(yaml.safe_dump(item)) == read(json.dumps(item))


@given(st.sampled_from([JSON, YAML]), st.integers(1, len(YAML) - 60))
def test_a_file_cut_anywhere_is_refused_or_has_no_objects(text, length):
    try:
        found = read(text[:length])
    except saved.BadSnapshot:
        found = {}
    assert found == {}
