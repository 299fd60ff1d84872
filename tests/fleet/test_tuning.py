"""Every tuned constant says why it has its value, and decides something."""

import ast
from itertools import pairwise
from pathlib import Path

from fleet import tuning

SOURCE = Path(tuning.__file__)


def constants():
    """Each one's name, with the statement that follows it."""
    for statement, following in pairwise([*ast.parse(SOURCE.read_text()).body, None]):
        match statement:
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]) if (
                name.isupper()
            ):
                yield name, following


def test_every_constant_has_a_reason():
    explained = {
        name
        for name, following in constants()
        if isinstance(following, ast.Expr) and ast.literal_eval(following.value).endswith(".")
    }
    assert explained == set(filter(str.isupper, vars(tuning)))


def test_every_constant_is_used():
    used = set()
    for path in (
        each for package in ("fleet", "spillway") for each in (SOURCE.parents[1] / package).rglob("*.py")
    ):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Attribute(value=ast.Name(id="tuning"), attr=name):
                    used.add(name)
                case ast.ImportFrom(module="fleet.tuning", names=names):
                    used.update(each.name for each in names)
    assert {name for name, _ in constants()} - used == set()
