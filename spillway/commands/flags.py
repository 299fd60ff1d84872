"""`spillway flags`"""

from pathlib import Path

import click
import yaml

from fleet.config import Config
from fleet.config.servers import Listener
from fleet.core.address import Address
from fleet.model import ca_flags
from spillway import config_file, needs, terminal

CLIENT_FILES = {"cert": "client.crt", "key": "client.key", "cacert": "ca.crt"}


@click.command("flags")
@config_file.option
@click.option("--release", default=ca_flags.RELEASES[-1], show_default=True, help="The autoscaler's release.")
@click.option("--in-pod", is_flag=True, help="Spillway will run in a pod, and so sees the cluster.")
@click.option("--host", help="The name that the autoscaler dials, if it runs on another machine or pod.")
@click.option(
    "--cloud-config",
    type=click.Path(path_type=Path, readable=False),
    default="cloud-config.yaml",
    show_default=True,
    help="Where the autoscaler will find its cloud configuration.",
)
@click.option("--print-cloud-config", is_flag=True, help="Print that file instead of the flags.")
@terminal.json_option
def command(
    path: Path,
    release: str,
    in_pod: bool,
    host: str | None,
    cloud_config: Path,
    print_cloud_config: bool,
    as_json: bool,
) -> None:
    """Print the cluster-autoscaler flags that this configuration needs, one to a line.

    \b
      spillway flags --print-cloud-config > cloud-config.yaml
      cluster-autoscaler $(spillway flags --release 1.34)
    """
    config = config_file.load(path)
    try:
        release = ca_flags.release_of(release)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--release") from None
    holding, cloud_config = in_pod or needs.has_cluster(config), cloud_config.absolute()
    flags = ca_flags.behaviour_flags(config, holding) | {
        "cloud-config": str(cloud_config),
        "grpc-expander-url": _dialled("expander", config.expander, host),
        "grpc-expander-cert": str(config.expander.certificate_path),
    }
    cloud = {"address": _dialled("provider", config.provider, host)}
    if config.provider.tls:
        cloud |= {key: str(cloud_config.with_name(name)) for key, name in CLIENT_FILES.items()}
    lines = [f"--{name}={value}" for name, value in flags.items()]
    if as_json:
        terminal.print_json({"release": release, "flags": lines, "cloud_config": cloud})
    elif print_cloud_config:
        click.echo(yaml.safe_dump(cloud, sort_keys=False), nl=False)
    else:
        click.echo("\n".join(lines))
        for note in _notes(config, holding, host, cloud_config):
            click.echo(f"Note: {note}.", err=True)


def _dialled(key: str, listener: Listener, host: str | None) -> str:
    address = listener.address
    if not address.port:
        raise click.UsageError(f"{key}.listen has port 0, which changes at each start; give it a fixed port")
    if host and address.loopback:
        raise click.UsageError(f"{key}.listen is on loopback, which {host} does not reach; use 0.0.0.0")
    return str(Address(host.strip("[]"), address.port) if host else address.local)


def _notes(config: Config, holding: bool, host: str | None, cloud_config: Path) -> list[str]:
    notes = []
    if not cloud_config.exists():
        notes.append(f"write {cloud_config} with `spillway flags --print-cloud-config`")
    if not holding:
        notes.append("with no cluster in view, the autoscaler keeps its own slow scale-down; see --in-pod")
    if config.provider.tls:
        files = ", ".join(CLIENT_FILES.values())
        notes.append(
            f"put the autoscaler's certificate, its key and Spillway's authority beside it, as {files}"
        )
    if host and not config.expander.tls and host not in config.expander.names:
        notes.append(f"add {host} to expander.names, or the autoscaler will not trust the expander")
    return notes
