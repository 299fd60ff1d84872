"""The manual's links lead somewhere, its paths exist, and it explains every key and reason."""

import json
import re
from pathlib import Path

import pytest

from fleet.model.reasons import Reason

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
KEY = re.compile(r"`(\w+(?:(?:\[\])?\.\w+)*)(?:: [^`]+)?`")
"""A key in code formatting, perhaps with its sections or a value: `pools[].idle_time`, `mode: hard`."""


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def keys_in_tables(text):
    rows = "\n".join(re.findall(r"^\|.*", text, re.MULTILINE))
    return set(re.findall(r"\w+", " ".join(KEY.findall(rows))))


def keys_in_examples(text):
    examples = "".join(re.findall(r"```yaml\n(.*?)```", text, re.DOTALL))
    return set(re.findall(r"(\w+):(?=\s)", re.sub(r"#.*", "", examples)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_key_is_documented():
    schema = json.loads((ROOT / "deploy/spillway.schema.json").read_text())
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    manual = "\n".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    assert keys - keys_in_tables(manual) - keys_in_examples(manual) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    paths = re.findall(r"`(\w+/[\w/]+\.(?:py|csv))`", page.read_text())
    assert [
        path for path in paths if (ROOT / path.split("/")[0]).is_dir() and not (ROOT / path).exists()
    ] == []


def test_every_reason_has_a_row():
    first_cells = re.findall(r"^\| (`.+?) \|", (ROOT / "docs/operating.md").read_text(), re.MULTILINE)
    assert set(Reason) - set(re.findall(r"`([\w-]+)`", " ".join(first_cells))) == set()
