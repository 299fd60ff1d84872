"""The manual's links lead somewhere, and it mentions every key of the configuration."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_key_is_documented():
    schema = json.loads((ROOT / "deploy/spillway.schema.json").read_text())
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    assert keys - words == set()
