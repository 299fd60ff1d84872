"""`spillway schema`"""

from typing import Any

import click
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema

from fleet.config import Config
from fleet.core import quantity
from spillway import terminal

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

    def generate(self, schema: CoreSchema, mode: Any = "validation") -> JsonSchemaValue:
        return {"$schema": self.schema_dialect} | super().generate(schema, mode) | {"title": "Spillway"}


@click.command("schema")
def command() -> None:
    """Print the configuration's JSON Schema, for editors.

    It knows keys and types. Only `spillway validate` also checks how they fit together.
    """
    terminal.print_json(Config.model_json_schema(schema_generator=_ForEditors))
