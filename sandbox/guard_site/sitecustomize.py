"""Python imports this at start when the guard has put this folder on PYTHONPATH."""

import importlib.util
from pathlib import Path

# By path, because the child may be an interpreter in which Spillway is not installed.
_spec = importlib.util.spec_from_file_location("_spillway_guard", Path(__file__).parents[1] / "guard.py")
assert _spec is not None
assert _spec.loader is not None
_guard = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_guard)
_guard.install()
