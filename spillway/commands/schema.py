"""`spillway schema`"""

from pathlib import Path

import click

PUBLISHED = Path(__file__).parents[1] / "schema.json"
"""In a checkout, a link to `deploy/spillway.schema.json`, which `spillway.config_schema` writes."""


@click.command("schema")
def command() -> None:
    """Print the configuration's JSON Schema, for editors.

    It knows keys and types. Only `spillway validate` also checks how they fit together.
    """
    if not (text := PUBLISHED.read_text()):
        raise click.ClickException(f"{PUBLISHED.resolve()} is empty; run `python -m spillway.config_schema`")
    click.echo(text, nl=False)
