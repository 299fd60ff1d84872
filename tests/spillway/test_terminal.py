import os
import pty
import re
import subprocess
import sys

import pytest

from spillway import terminal

TABLE = "terminal.table(('a', 'b'), [(terminal.bad('red'), '[bold]x\\x1b[2J')])"


def on_a_terminal(code, **env):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", f"from spillway import terminal\n{code}"]
    subprocess.run(command, stdout=theirs, stderr=theirs, env={"TERM": "xterm"} | env, check=True)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as screen:
        return screen.read(2**16).decode()


@pytest.mark.parametrize("name", ["COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE"])
def test_a_piped_table_is_plain_and_unwrapped_and_keeps_markup_as_text(capsys, monkeypatch, name):
    monkeypatch.setenv(name, "1")
    monkeypatch.setenv("TERM", "dumb")
    long = "[red]:smile:[/] " * 40 + "end"
    terminal.table(("a", "b", ">c"), [(terminal.good("  x"), long, ""), ("y\nz", "", "1"), ("w", "", "")])
    assert capsys.readouterr().out.splitlines() == [
        f"A     {'B':{len(long)}}  C",
        f"  x   {long}",
        f"y\\nz  {'':{len(long)}}  1",
        "w",
    ]


def test_wide_characters_line_up(capsys):
    terminal.table(("name", "n"), [("日本語", "1"), ("abc", "2")])
    assert capsys.readouterr().out == "NAME    N\n日本語  1\nabc     2\n"


def test_a_terminal_gets_our_colours_and_none_of_the_users():
    assert "\x1b[31mred\x1b[0m  [bold]x\\x1b[2J" in on_a_terminal(TABLE)
    assert "\x1b" not in on_a_terminal(TABLE, NO_COLOR="1")


def test_progress_is_a_bar_on_a_terminal():
    shown = on_a_terminal("with terminal.progress('Simulating') as tell: tell('[b]one', 0.5)")
    assert re.search(r"Simulating \[b\]one .*50%", shown)


def test_progress_is_a_few_plain_lines_in_a_log(capsys, monkeypatch):
    with terminal.progress("Simulating") as tell:
        start = terminal.time.monotonic()
        for second in range(10):
            monkeypatch.setattr(terminal.time, "monotonic", lambda at=start + second * 1.01: at)
            tell("one", second / 10)
    assert capsys.readouterr() == ("", "Simulating one: 20%\nSimulating one: 70%\n")


@pytest.mark.parametrize(
    "words", ["validate --json", "validate", "schema", "flags", "status", "explain", "dump"]
)
def test_a_light_command_loads_nothing_slow_that_it_can_do_without(install, words):
    command = [sys.executable, "-X", "importtime", "-m", "spillway", *words.split()]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    slow = {"pydantic", "importlib.metadata", "cryptography", "rich.console", "numpy", "fleet.planner"}
    assert "click" in loaded
    assert loaded & slow == (set() if words in ("schema", "status", "explain", "dump") else {"pydantic"})
