import click
import pytest

from spillway import remote

POOLS = "project: p\npools: [{name: a, kind: elastic, max: 1, migs: [us-east1-b/a]}]\n"


def located(tmp_path, text):
    (tmp_path / "spillway.yaml").write_text(text)
    return remote.locate(None, tmp_path / "spillway.yaml")


@pytest.mark.parametrize(
    ("more", "port"),
    [
        ("", 9090),
        ("http:\n", 9090),
        ("provider: {listen: '127.0.0.1:1'}", 9090),
        ("http: {listen: ':81'}", 81),
        ("http: {listen: 'localhost:81'}\nlimits: {nodes: many}", 81),
    ],
)
def test_the_address_is_the_files_even_if_another_key_is_wrong(tmp_path, more, port):
    assert located(tmp_path, POOLS + more) == f"http://127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (POOLS + "htp: {listen: ':81'}", "did you mean http?"),
        (POOLS + "http: {lisen: ':81'}", "did you mean listen?"),
        (POOLS + "http: {listen: 81}", "is not an address"),
        (POOLS + "http: [", "not valid YAML"),
        ("kind: Deployment", "project: is missing"),
    ],
)
def test_a_file_that_leaves_the_address_in_doubt_has_its_fault_named(tmp_path, text, fault):
    with pytest.raises(click.UsageError) as raised:
        located(tmp_path, text)
    assert fault in raised.value.message
    assert "reach it with --url" in raised.value.message
