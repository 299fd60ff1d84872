"""The `spillway` command. Each subcommand is imported only when it runs, so the light ones start fast."""

import gc
import importlib
import sys
from types import ModuleType

import click

_PLUGIN_LOADER = "pydantic.plugin._loader"

SECTIONS = {
    "Try it": {
        "demo": "Watch Spillway scale an emulated project. Needs no cloud.",
        "assess": "Say what it would save on a cluster as it is now. Read-only.",
        "record": "Write a cluster's history to a trace, as it happens. Read-only.",
        "simulate": "Compare its bill with the stock autoscaler's, on a trace or on Prometheus's history.",
        "recommend": "Find the machine types that would cut the bill, and write what creates them.",
    },
    "Set it up": {
        "init": "Write a configuration from a project's MIGs.",
        "validate": "Check a configuration, offline.",
        "schema": "Print the configuration's JSON Schema, for editors.",
        "flags": "Print the cluster-autoscaler flags that it needs.",
        "doctor": "Check the project, the cluster and the autoscaler.",
        "renew-prices": "Renew the built-in price table.",
    },
    "Run it": {
        "serve": "Serve the provider and the expander, and steer the cluster.",
        "status": "Show pools, cost, waste and failures.",
        "explain": "Say why a pool was chosen, a node is still there, or a pod waits or moved.",
        "report": "Compare the bill and the waste with those before Spillway.",
        "pause": "Stop moving pods for a while. Growth goes on.",
        "resume": "End a pause.",
        "replace": "Replace a node with a new one.",
        "dump": "Save the latest planning pass to a file.",
        "replay": "Plan again from such a file, offline.",
        "cleanup": "Take Spillway's marks off the cluster.",
    },
}


class _NoPlugins(ModuleType):
    """Stands in for pydantic's plugin loader, which is slow to import even when plugins are turned off."""

    @staticmethod
    def get_plugins() -> tuple[()]:
        return ()


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in SECTIONS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        sys.modules.setdefault(_PLUGIN_LOADER, _NoPlugins(_PLUGIN_LOADER))
        # What imports build is never garbage, and looking through it slows a light command.
        gc.disable()
        try:
            module = importlib.import_module(f"spillway.commands.{cmd_name.replace('-', '_')}")
        finally:
            gc.freeze()
            gc.enable()
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(12), summary) for name, summary in section.items()])


@click.group(
    cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="spillway-autoscaler", prog_name="spillway")
def main() -> None:
    """Compute Engine for the Kubernetes cluster-autoscaler: fixed pools first, least waste after."""
