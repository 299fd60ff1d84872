"""Checks of what surrounds Spillway on its own machine, and of the autoscaler's flags."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel

from fleet.config import Config
from fleet.model import ca_flags
from spillway import needs
from spillway.checks import Finding, unless_any
from spillway.checks.flags import objections


def settings(config: Config, watching: bool) -> Iterator[Finding]:
    findings = [
        Finding(
            "error", f"{key} names {path}, which cannot be read", "correct the path or the file's permissions"
        )
        for key, path in _files(config)
        if key != "expander.cert_dir" and not os.access(path, os.R_OK)
    ]
    if not any(pool.elastic and pool.max for pool in config.pools):
        findings.append(Finding("warning", "no pool can grow", "give one `kind: elastic` and a `max`"))
    for notice in () if watching else needs.cluster_notices(config):
        problem, _, remedy = notice.message.partition("; ")
        findings.append(Finding("warning", f"{notice.subject}: {problem}", remedy))
    return unless_any(findings, "it is valid, and the files that it names can be read")


def _files(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Path]]:
    for key, value in section:
        if isinstance(value, Path):
            yield prefix + key, value
        elif isinstance(value, BaseModel):
            yield from _files(value, f"{prefix}{key}.")


def autoscaler(
    config: Config, name: str, version: str, flags: Mapping[str, str], holding: bool
) -> Iterator[Finding]:
    findings = [
        Finding("error" if each.serious else "warning", f"{name}: {each.problem}", each.remedy)
        for each in objections(config, flags, holding)
    ]
    try:
        if version.removeprefix("v").startswith("1."):
            ca_flags.release_of(version)
    except ValueError as error:
        problem, _, remedy = str(error).partition("; ")
        findings.append(Finding("warning", f"{name}: {problem}", remedy))
    return unless_any(findings, f"{name} has the flags that this configuration needs")
