"""Read `kube-env`, the instance metadata in which GKE, kOps and others describe a node's kubelet.

A number that cannot be read is logged and left at its default. Taints that cannot be read are an error:
guessing there would buy nodes that the waiting pods cannot use.
"""

import logging
import re
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

import yaml

from fleet.catalog.machines import Kubelet
from fleet.config.fields import Portion
from fleet.config.machines import parse_taint
from fleet.core import quantity
from fleet.core.constraints import Taint
from fleet.core.resources import Extended, Resources, amounts, split, total

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_LENGTH = 256 * 1024
"""Compute Engine's own limit on one metadata value."""
_RESOURCE_LABEL = "clusterautoscaler-nodetemplate-resources."
_MAX_PODS_LABEL = "cloud.google.com/gke-max-pods-per-node"
_FLAG = re.compile(r"(?<!\S)--([-a-z]+)[= ]+(?!--)(\S+)")
_DEFAULTS = Kubelet()


class KubeEnv:
    """Raises ValueError unless the text is a YAML map, or empty."""

    def __init__(self, text: str = "") -> None:
        self._env = _variables(text)
        self._vars = _pairs(self._env.get("AUTOSCALER_ENV_VARS", ""), between=";")
        args = " ".join(self._env.get(name, "") for name in ("KUBELET_ARGS", "KUBELET_TEST_ARGS"))
        self._flags = {name: value.strip("'\"") for name, value in _FLAG.findall(args)}

    @property
    def arch(self) -> str:
        return arch if (arch := self._vars.get("arch")) in ("amd64", "arm64") else ""

    def taints(self) -> tuple[Taint, ...]:
        listed = self._setting("node_taints", "NODE_TAINTS", "register-with-taints")
        return tuple(dict.fromkeys(parse_taint(each) for each in listed.split(",") if each.strip()))

    def kubelet(self, taints: tuple[Taint, ...], image: str = "") -> Kubelet:
        """`image` is the boot image's name, which tells the system where kube-env does not."""
        labels = _pairs(self._setting("node_labels", "NODE_LABELS", "node-labels"))
        eviction = _pairs(self._setting("evictionHard", "EVICTION_HARD", "eviction-hard").replace("<", "="))
        max_pods = self._setting("max_pods", "MAX_PODS_PER_NODE", "max-pods") or labels.get(_MAX_PODS_LABEL)
        ssds = self._vars.get("ephemeral_storage_local_ssd_count")
        system = self._vars.get("os_distribution") or image
        options = _pairs(self._vars.get("autoscaling_options", ""))
        return Kubelet(
            os=self._vars.get("os") or ("windows" if "windows" in system else "linux"),
            distribution="ubuntu" if re.search("ubuntu|debian", system) else "cos",
            labels=labels,
            taints=taints,
            max_pods=_read(max_pods, _count, 0) or _DEFAULTS.max_pods,
            reserved=self._reserved(),
            memory_eviction=_read(eviction.get("memory.available"), _threshold, _DEFAULTS.memory_eviction),
            storage_eviction=_read(eviction.get("nodefs.available"), _threshold, _DEFAULTS.storage_eviction),
            storage_ssds=_read(ssds, _count, 0),
            storage_on_boot_disk=self._vars.get("BLOCK_EPH_STORAGE_BOOT_DISK") != "true",
            extended=self._extended(labels),
            unneeded_time=_read(options.get("scaledownunneededtime"), quantity.seconds, 0.0),
            drain_threshold=_read(
                options.get("scaledownutilizationthreshold"), float, _DEFAULTS.drain_threshold
            ),
        )

    def _setting(self, var: str, env: str, flag: str) -> str:
        return self._vars.get(var) or self._env.get(env) or self._flags.get(flag, "")

    def _reserved(self) -> Resources | None:
        texts = (
            self._setting("kube_reserved", "KUBE_RESERVED", "kube-reserved"),
            self._flags.get("system-reserved"),
        )
        declared = [each for text in texts if (each := _read(text, _reservation, None)) is not None]
        return total(declared) if declared else None

    def _extended(self, labels: dict[str, str]) -> Extended:
        listed = _pairs(self._vars.get("extended_resources", "")) | {
            key.removeprefix(_RESOURCE_LABEL): value
            for key, value in labels.items()
            if key.startswith(_RESOURCE_LABEL)
        }
        return split({name: _read(text, quantity.whole, 0) for name, text in listed.items()})[1]


@lru_cache(maxsize=256)
def _variables(text: str) -> dict[str, str]:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH // 1024} KiB")
    try:
        # BaseLoader leaves every value as text, so `true` and `010` stay as written.
        document = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        # The parser's own message quotes the text, and kube-env may hold keys.
        raise ValueError("it is not valid YAML") from None
    if not isinstance(document, dict):
        raise ValueError("it is not a YAML map of NAME: value")
    # Escapes can spell half a surrogate pair, which no Node could carry.
    return {k: v.encode(errors="replace").decode() for k, v in document.items() if isinstance(v, str)}


def _pairs(text: str, between: str = ",") -> dict[str, str]:
    parts = (each.partition("=") for each in text.split(between))
    return {key.strip(): value.strip().strip("'\"") for key, _, value in parts if key.strip()}


def _read(text: str | None, parse: Callable[[str], T], default: T) -> T:
    try:
        return parse(text) if text else default
    except ValueError as error:
        log.warning("Ignoring a value in kube-env: %s", error)
        return default


def _count(text: str) -> int:
    return min(quantity.whole(text), 100_000)


def _reservation(text: str) -> Resources:
    return split(amounts(_pairs(text)))[0]._replace(gpu=0, pods=0)


def _threshold(text: str) -> Portion:
    if text.endswith("%"):
        return Portion(quantity.millis(text[:-1]) / 100_000, True)
    return Portion(quantity.whole(text), False)
