"""Python imports this at start when the guard has put this folder on PYTHONPATH."""

import importlib.util
import sys
from pathlib import Path

# By path, because the child may be an interpreter in which Spillway is not installed.
_spec = importlib.util.spec_from_file_location("sandbox.guard", Path(__file__).parents[1] / "guard.py")
assert _spec is not None
assert _spec.loader is not None
# Under its own name, so that a child that imports it sees the same record of refusals.
_guard = sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_guard)
_guard.install()
