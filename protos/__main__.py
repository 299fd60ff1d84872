"""Regenerate the stubs: `uv run python -m protos [DIRECTORY]`. Needs the development dependencies."""

import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parent.parent


def generate(into: Path) -> None:
    scripts = Path(sysconfig.get_path("scripts"))
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I."]
    for sources, outputs in (
        (("kube", "provider", "expander"), ("python", "mypy")),
        (("provider", "expander"), ("grpc_python", "mypy_grpc")),
    ):
        plugin = f"--plugin={scripts / f'protoc-gen-{outputs[1]}'}"
        targets = [f"--{outputs[0]}_out={into}", f"--{outputs[1]}_out=quiet:{into}"]
        files = [f"protos/{name}.proto" for name in sources]
        subprocess.run([*protoc, plugin, *targets, *files], cwd=ROOT, check=True)


if __name__ == "__main__":
    generate(Path(sys.argv[1]).resolve() if sys.argv[1:] else ROOT)
