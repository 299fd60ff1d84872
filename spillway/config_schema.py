"""The configuration's JSON Schema. `python -m spillway.config_schema` renews the published one."""

import ast
import inspect
import json
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema

from fleet.config import Config
from fleet.core import quantity
from spillway.commands.schema import PUBLISHED

# Defaults are held as parsed values. An editor offers them for typing, so they go back to the file's form.
_AS_WRITTEN: dict[str, Any] = {
    "Duration": quantity.show_seconds,
    "Percentage": lambda share: f"{share * 100:g}%",
    "CPU": quantity.show_cpu,
    "Size": quantity.show_bytes,
}


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().default_schema(schema)
        default = described.pop("default", None)
        if isinstance(default, str | int | float):
            described["default"] = _AS_WRITTEN.get(described.get("title", ""), lambda same: same)(default)
        return described

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        if section := schema.get("metadata", {}).get("section"):
            section.model_rebuild()
            schema = section.__pydantic_core_schema__
        return super().generate_inner(schema)

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described, fields = super().model_schema(schema), schema["cls"].model_fields
        for name, text in _docstrings(schema["cls"]).items():
            if key := described["properties"].get(fields[name].alias or name):
                key["description"] = text
        return described

    def generate(self, schema: CoreSchema, mode: Any = "validation") -> JsonSchemaValue:
        return {"$schema": self.schema_dialect} | super().generate(schema, mode) | {"title": "Spillway"}


def _docstrings(section: type[BaseModel]) -> dict[str, str]:
    """Those of its keys. Pydantic can read them too, but would do so at the start of every command."""
    found = {}
    for each in (base for base in reversed(section.__mro__) if base.__module__.startswith("fleet.")):
        (body,) = (node.body for node in _classes(inspect.getfile(each)) if node.name == each.__name__)
        for pair in pairwise(body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


@cache
def _classes(path: str) -> list[ast.ClassDef]:
    return [node for node in ast.parse(Path(path).read_bytes()).body if isinstance(node, ast.ClassDef)]


def text() -> str:
    return json.dumps(Config.model_json_schema(schema_generator=_ForEditors), indent=2) + "\n"


if __name__ == "__main__":
    PUBLISHED.write_text(text())
