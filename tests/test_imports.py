"""Who may import the code that is not shipped. import-linter holds the layers of the code that is."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SHIPPED = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
FORBIDDEN = {
    "tests": {"benchmarks"},
    "benchmarks": {"tests"},
    "testkit": {"tests", "benchmarks"},
    **{package: {"tests", "benchmarks", "testkit"} for package in SHIPPED},
}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_tests_and_benchmarks_share_only_the_testkit_and_the_product_needs_none_of_them(folder):
    imports = {(path, name) for path in (ROOT / folder).rglob("*.py") for name in imported_packages(path)}
    assert imports
    assert {(path, name) for path, name in imports if name in FORBIDDEN[folder]} == set()
