import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.core.quantity import GIB, MIB
from fleet.core.resources import Resources
from simulator import trace_file
from simulator.trace_file import TraceError, parse

HEADER = "start,end,cpu,memory,gpu,owner\n"
PLAIN = HEADER + "0,60,500m,1Gi,,web\n30,90.5,2,512Mi,1,\n"
PODS = [(0, 60, Resources(500, GIB, 0, 1), "web"), (30, 90.5, Resources(2000, 512 * MIB, 1, 1), "")]


def pods(text):
    return [row[:4] for row in parse(text.encode()).trace.rows]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace(HEADER, '"Start","End","CPU","Memory","GPU","Owner"\n'),
        "Pods of last week\n\n" + PLAIN + ",,,,,\n# the end\n" + HEADER,
        PLAIN.replace(",1,\n", ",1.0,<none>\n").replace(",,web", ",NA,web"),
        PLAIN.replace(",1,\n", ",1"),
        "owner,memory,cpu,end,start,gpu\nweb,1Gi,0.5,60,0,0\n,512Mi,2,90.5,3e1,1\n",
    ],
)
def test_files_as_people_save_them(text):
    assert pods(text) == PODS


@pytest.mark.parametrize(
    "time",
    ["2026-01-05T08:00:00Z", "2026-01-05 08:00", "2026-01-05T09:00:00+01:00", "2026-01-05 08:00:00 UTC"],
)
def test_timestamps(time):
    assert pods(f"{HEADER}{time},2026-01-06,1,1Gi\n")[0][:2] == (1_767_600_000, 1_767_657_600)


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("", 0, "is empty"),
        (HEADER, 0, "has no pods"),
        ("note\nstart,end,cpu,mem\n", 2, "no column named memory"),
        ("start,end,cpu,memory,CPU\n", 1, "two columns are named cpu"),
        (PLAIN + "\n9,5,1,1Gi\n", 5, "end 5 is before start 9"),
        (PLAIN + "0,5,1,4GB\n", 4, "memory: '4GB' is not a quantity"),
        (PLAIN + "0,5,1,512\n", 4, "give a unit"),
        (PLAIN + "0,5,1,512m\n", 4, "give a unit"),
        (PLAIN + "0,5,-1,1Gi\n", 4, "cpu: '-1'"),
        (PLAIN + "0,5,1\n", 4, "memory: is empty"),
        (PLAIN + "0,5,1,1Gi,0.5\n", 4, "part of a GPU"),
        (PLAIN + "0,5,1,5,1Gi,0,web\n", 4, "stray separator"),
        (PLAIN + '0,5,1,1Gi,0,"web\n0,5,1,1Gi\n', 4, "check its quotes"),
        (PLAIN + "01/02/2026,5,1,1Gi\n", 4, "is not a time"),
        (PLAIN + "nan,5,1,1Gi\n", 4, "is not a time"),
        (PLAIN + "0,2026-01-05,1,1Gi\n", 4, "use one form"),
        (PLAIN + "1767600000000,1767600005000,1,1Gi\n", 4, "milliseconds"),
        (PLAIN + "0,1767600000,1,1Gi\n", 4, "over 400 days after line 2"),
        (PLAIN + "#VALUE!,5,1,1Gi\n", 4, "is not a time"),
        ("start;end;cpu;memory\n0;3.600;1;1Gi\n", 2, "may mark thousands"),
        (HEADER + "46027.33,46027.39,1,1Gi\n", 2, "spreadsheet's days"),
        (HEADER + "20260105,20260107,1,1Gi\n20260106,,1,1Gi\n", 2, "look like dates"),
        (HEADER + "2026010508,2026010517,1,1Gi\n", 2, "look like dates"),
        (HEADER + "5,5,1,1Gi\n", 0, "no pod that runs"),
    ],
)
def test_a_fault_names_its_line_and_cause(text, line, says):
    with pytest.raises(TraceError, match=says) as caught:
        parse(text.encode())
    assert caught.value.line == line


def test_other_encodings_are_refused():
    with pytest.raises(TraceError, match="UTF-8"):
        parse(PLAIN.encode("utf-16"))


@pytest.mark.parametrize(("limit", "says"), [("MAX_PODS", "at most 1 pods"), ("MAX_BYTES", "is over")])
def test_limits(monkeypatch, limit, says):
    monkeypatch.setattr(trace_file, limit, 1)
    with pytest.raises(TraceError, match=says):
        parse(PLAIN.encode())


def test_nothing_is_passed_over_in_silence():
    trace, notes = parse(b"start,end,cpu,memory,gpus\n0,,1,1Gi,1\n5,5,1,1Gi,1\n1,70,1,1Gi,1\n")
    assert [(row.start, row.end) for row in trace.rows] == [(0, 70), (1, 70)]
    unused, unended, instant = notes
    assert "gpus" in unused
    assert "line 2" in unended
    assert "line 3" in instant


CELLS = st.sampled_from(
    ["0", "7", "1e99", "1Gi", "500m", "", '"', "9999-12-31T23:59-23:00", "0001-01-01", "\0"]
)
LINES = st.lists(st.lists(CELLS | st.text(max_size=4), max_size=7).map(",".join), max_size=4).map("\n".join)


@settings(max_examples=400)
@given(st.binary(max_size=60) | LINES.map(str.encode), st.integers(0, len(PLAIN)))
def test_any_bytes_give_sound_pods_or_a_message(noise, at):
    try:
        rows = parse(PLAIN[:at].encode() + noise + PLAIN[at:].encode()).trace.rows
    except TraceError:
        return
    assert rows
    assert all(0 <= row.start < row.end < trace_file.LAST_TIME and min(row.requests) >= 0 for row in rows)
