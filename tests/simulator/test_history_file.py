import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simulator import history, history_file
from simulator.trace_file import TraceError
from tests.simulator.histories import START, Story


def text():
    story = Story(60)
    story.pod(story.template("web", 1), story.node("burst"))
    return story.text()


def summary(data):
    found = history_file.parse(data)
    return found.start, found.end, found.pods, found.nodes, repr(found.templates)


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b'"type":"pod"', b'"type":"pod","later":1'),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    assert history_file.is_history(saved(text()))
    assert summary(saved(text())) == summary(text())


@settings(max_examples=60, derandomize=True)
@given(st.integers(0, 200))
def test_a_recorder_may_die_within_any_line_and_go_on(length):
    torn = text() + text().splitlines()[2][:length]
    assert summary(torn)[:3] == summary(text())[:3]
    later = b'\n{"type":"recording","version":1,"start":%d}\n' % (START + 1000)
    found = history_file.parse(torn + later)
    assert (found.end, found.pods[0].ended) == (START + 1000, START + 60)
    assert "not watching for 15m40s" in found.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        (b'"version":1', b'"version":2', 0, "later Spillway"),
        (b'"type":"recording","version":1,"start"', b'"type":"until","time"', 1, "the first must be"),
        (b'"template":1', b'"template":7', 4, "template 7"),
        (b"[3900,", b"[-1,", 3, "negative"),
        (b'"pool":"burst"}}', b'"pool":"bur', 3, "truncated"),
        (b'"time":1767571260.0', b'"time":1767571260000', 5, "Expected `float` <"),
        (b'"time":1767571260.0', b'"time":1767571200', 0, "covers no time"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, line, message):
    with pytest.raises(TraceError, match=message) as raised:
        history_file.parse(text().replace(old, new))
    assert raised.value.line == line


def test_the_first_version_of_the_format_still_opens():
    found = history_file.parse(
        b'{"type":"recording","version":1,"start":10}\n'
        b'{"type":"template","id":4,"requests":[500,1024,0,1,0],"owner":["Job","j"],'
        b'"node_terms":[[["pool","In",["a"]]]],"tolerations":[["k","Exists","",""]],'
        b'"spreads":[[[["app","In",["j"]]],"zone",1,true,1,true,false]],'
        b'"pod_terms":[[[],["default"],"host",true,false,null]]}\n'
        b'{"type":"pod","id":"u","name":"j-1","template":4,"created":11}\n'
        b'{"type":"pod","id":"u","name":"j-1","template":4,"created":11,"node":"n","bound":12}\n'
        b'{"type":"until","time":20}\n'
    )
    assert found.pods == [history.Pod("u", "j-1", 0, 11, "n", 12)]
    (template,) = found.templates
    assert (template.job, template.spreads[0].required, template.pod_terms[0].anti) == (True, True, True)
