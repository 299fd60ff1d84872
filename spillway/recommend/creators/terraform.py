"""Terraform: GKE node pools, or MIGs with copies of instance templates."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from spillway.recommend.creators.order import Order, gke_taints

_HEADER = """\
# Pools with no nodes. Spillway sets their sizes, so Terraform leaves those alone.
# The settings named here are read from the pool that each is like. Add any others that it has.
"""

Copied = Mapping[str, "Copied"]
"""Attributes, separated by spaces, and nested blocks."""
_TEMPLATE: Copied = {
    "can_ip_forward labels metadata tags": {},
    "disk": {
        "auto_delete boot device_name disk_size_gb disk_type interface labels mode source_image type": {},
        "disk_encryption_key": {"kms_key_self_link": {}},
    },
    "network_interface": {
        "network subnetwork subnetwork_project nic_type stack_type": {},
        "access_config": {"network_tier": {}},
        "alias_ip_range": {"ip_cidr_range subnetwork_range_name": {}},
    },
    "scheduling": {
        "automatic_restart instance_termination_action on_host_maintenance preemptible provisioning_model": {}
    },
    "service_account": {"email scopes": {}},
    "shielded_instance_config": {"enable_secure_boot enable_vtpm enable_integrity_monitoring": {}},
    "confidential_instance_config": {"enable_confidential_compute confidential_instance_type": {}},
    "advanced_machine_features": {"enable_nested_virtualization threads_per_core": {}},
}
_NODE_CONFIG: Copied = {
    "boot_disk_kms_key disk_size_gb disk_type image_type oauth_scopes service_account tags": {},
    "confidential_nodes": {"enabled": {}},
    "gvnic": {"enabled": {}},
    "shielded_instance_config": {"enable_secure_boot enable_integrity_monitoring": {}},
    "workload_metadata_config": {"mode": {}},
}
_ACCELERATOR: Copied = {
    "type gpu_partition_size": {},
    "gpu_driver_installation_config": {"gpu_driver_version": {}},
    "gpu_sharing_config": {"gpu_sharing_strategy max_shared_clients_per_gpu": {}},
}
_MAY_BE_UNSET = {"confidential_instance_type", "instance_termination_action", "nic_type", "stack_type"}
"""A data source gives an empty string for these, which a resource refuses."""
_EFFECTS = {"NoSchedule": "NO_SCHEDULE", "PreferNoSchedule": "PREFER_NO_SCHEDULE", "NoExecute": "NO_EXECUTE"}


def resources(orders: Sequence[Order]) -> str:
    lines = [_HEADER]
    for order in orders:
        lines += [f"# {order.title}", *(_node_pool(order) if order.on_gke else _migs(order))]
    return "\n".join(lines)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")


def _migs(order: Order) -> Iterator[str]:
    project = f"project = {quoted(order.project)}"
    for zone, like in sorted(order.migs.items()):
        label, where = _label(f"{order.name}-{zone}"), "region" if like.regional else "zone"
        kind = f"google_compute_{'region_' * like.regional}instance_group_manager"
        named = f"name = {quoted(like.name)}", f"{where} = {quoted(like.location)}"
        yield from (*_block(f'data "{kind}" "{label}_like"', project, *named), "")
        template = f"name = basename(data.{kind}.{label}_like.version[0].instance_template)"
        yield from (*_block(f'data "google_compute_instance_template" "{label}_like"', project, template), "")
        copied = {**_TEMPLATE, **({"min_cpu_platform": {}} if order.same_family else {})}
        if order.vm.gpus and not order.vm.type.gpus:
            copied["guest_accelerator"] = {"type count": {}}
        yield from _block(
            f'resource "google_compute_instance_template" "{label}"',
            project,
            f"name_prefix = {quoted(order.name[:36] + '-')}",
            f"machine_type = {quoted(order.vm.type.name)}",
            *_copies(f"data.google_compute_instance_template.{label}_like", copied),
            *_block("lifecycle", "create_before_destroy = true"),
        )
        yield ""
        yield from _block(
            f'resource "google_compute_instance_group_manager" "{label}"',
            project,
            f"name = {quoted(order.name)}",
            f"base_instance_name = {quoted(order.name)}",
            f"zone = {quoted(zone)}",
            "target_size = 0",
            *_block("version", f"instance_template = google_compute_instance_template.{label}.self_link"),
            *_block("lifecycle", "ignore_changes = [target_size]"),
        )
        yield ""


def _node_pool(order: Order) -> Iterator[str]:
    label, vm = _label(order.name), order.vm
    where = f"project = {quoted(order.project)}", f"location = {quoted(order.location)}"
    yield from (
        *_block(f'data "google_container_cluster" "{label}"', *where, f"name = {quoted(order.cluster)}"),
        "",
    )
    pools = f"data.google_container_cluster.{label}.node_pool"
    yield from (
        *_block("locals", f"{label}_like = one([for p in {pools} : p if p.name == {quoted(order.like)}])"),
        "",
    )
    like, config = f"local.{label}_like", list[str]()
    for key, value, effect in gke_taints(order):
        config += _block(
            "taint", f"key = {quoted(key)}", f"value = {quoted(value)}", f'effect = "{_EFFECTS[effect]}"'
        )
    if vm.gpus:
        copies = _copies(f"{like}.node_config[0].guest_accelerator[0]", _ACCELERATOR)
        config += _block("guest_accelerator", f"count = {vm.gpus}", *copies)
    labels = ", ".join(f"{quoted(key)} = {quoted(value)}" for key, value in order.labels.items())
    yield from _block(
        f'resource "google_container_node_pool" "{label}"',
        *where,
        f"cluster = {quoted(order.cluster)}",
        f"name = {quoted(order.name)}",
        f"node_locations = [{', '.join(map(quoted, sorted(order.migs)))}]",
        "initial_node_count = 0",
        f"max_pods_per_node = {like}.max_pods_per_node",
        *_block(
            "node_config",
            f"machine_type = {quoted(vm.type.name)}",
            f"spot = {json.dumps(vm.spot)}",
            f"labels = {{ {labels} }}" if labels else "labels = {}",
            *_copies(f"{like}.node_config[0]", _NODE_CONFIG),
            *config,
        ),
        *_block("lifecycle", "ignore_changes = [initial_node_count]"),
    )
    urls = f"value = google_container_node_pool.{label}.managed_instance_group_urls"
    yield from ("", *_block(f'output "{label}_migs"', urls), "")


def _copies(source: str, copied: Copied) -> Iterator[str]:
    for name in (name for names, inner in copied.items() if not inner for name in names.split()):
        value = f"{source}.{name}"
        yield f"{name} = " + (f"try(coalesce({value}), null)" if name in _MAY_BE_UNSET else value)
    for name, inner in copied.items():
        if inner:
            content = _block("content", *_copies(f"{name}.value", inner))
            yield from _block(f'dynamic "{name}"', f"for_each = {source}.{name}", *content)


def _block(head: str, *lines: str) -> list[str]:
    """Its own attributes come first, and are aligned as `terraform fmt` has them."""
    count = next((n for n, line in enumerate(lines) if line.endswith("{")), len(lines))
    pairs = [line.split(" = ", 1) for line in lines[:count]]
    width = max((len(name) for name, _ in pairs), default=0)
    body = [*(f"{name:{width}} = {value}" for name, value in pairs), *lines[count:]]
    return [f"{head} {{", *(f"  {line}" for line in body), "}"]


def _label(name: str) -> str:
    return re.sub("[^a-z0-9]", "_", name)
