"""The project in which the autoscaler's requests are recorded, and later replayed."""

import base64
from pathlib import Path

from testkit import TINY, M, S

FOLDER = Path(__file__).with_name("recorded")
# Each pool's kind of node and starting size. The emulator names VMs the same way every time.
FIXED = {"base": (TINY, 1)}
ELASTIC = {"idle": (TINY, 1), "small": (S, 0), "medium": (M, 0)}
# It asks for 3 cores in all: the larger of 1 + 1 with the sidecar running, and 1 + 2 during its set-up.
POD = {
    "cpu": "1",
    "initContainers": [
        {
            "name": "sidecar",
            "image": "pause",
            "restartPolicy": "Always",
            "resources": {"requests": {"cpu": "1"}},
        },
        {"name": "set-up", "image": "pause", "resources": {"requests": {"cpu": "2"}}},
    ],
}


def write(path, requests):
    """One line for each distinct request, in order: the method, a space, and the bytes in base64."""
    lines = dict.fromkeys(f"{method} {base64.b64encode(data).decode()}".strip() for method, data in requests)
    path.write_text("\n".join(lines) + "\n")


def read(path):
    lines = (line.partition(" ") for line in path.read_text().splitlines())
    return [(method, base64.b64decode(data)) for method, _, data in lines]
