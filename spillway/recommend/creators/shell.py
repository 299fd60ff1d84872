"""A script of gcloud commands: for GKE node pools, or for MIGs with copies of instance templates."""

import shlex
from collections.abc import Iterator, Sequence

from spillway.recommend.creators.order import Order, gke_taints, taint_text

_HEADER = """\
#!/usr/bin/env bash
# Creates pools with no nodes. Read it over first. It needs gcloud, jq and, for a MIG, curl.
set -euo pipefail
"""

# gcloud has no command that copies a template with a change, so the API is called for that.
_MIG = r"""
# The template is copied whole, with its metadata, and only its machine type is changed.
mig() {
  local project=$1 name=$2 zone=$3 type=$4 like=$5 where=$6 drop=$7 url body operation
  local api="https://compute.googleapis.com/compute/v1/projects/$project/global"
  url=$(gcloud compute instance-groups managed describe "$like" "$where" --project="$project" \
    --format='value(instanceTemplate)')
  body=$(gcloud compute instance-templates describe "$url" --format=json |
    jq --arg name "$name-$zone" --arg type "$type" --arg drop "$drop" \
      '{$name, properties: (.properties | .machineType = $type | del(.[$drop | split(",")[]]))}')
  operation=$(post "$api/instanceTemplates" "$body" | jq -er .name)
  post "$api/operations/$operation/wait" "" | jq -r '.error // empty | tojson | error'
  gcloud compute instance-groups managed create "$name" --project="$project" --zone="$zone" \
    --template="$name-$zone" --base-instance-name="$name" --size=0
}

# Neither the token nor the template's metadata is an argument, which other users could see.
post() {
  curl --silent --show-error --fail-with-body --header 'Content-Type: application/json' \
    --header @<(echo "Authorization: Bearer $(gcloud auth print-access-token)") --data-binary @- "$1" <<<"$2"
}
"""

_NODE_POOL = r"""
# These settings are copied from the pool that the new one is like. Add any others that it has.
node_pool() {
  local project=$1 location=$2 cluster=$3 name=$4 like=$5 gpus=$6 copied
  shift 6
  set -- --project="$project" --location="$location" --cluster="$cluster" "$@"
  copied=$(gcloud container node-pools describe "$like" "${@:1:3}" --format=json |
    jq -r --arg gpus "$gpus" '
    def flag($name): select(. != null and . != "") | "--\($name)=\(.)";
    def switch($name): select(. == true) | "--\($name)";
    def part($name): if . then ",\($name)=\(tostring | ascii_downcase | gsub("_"; "-"))" else "" end;
    [ (.version | flag("node-version")),
      (.maxPodsConstraint.maxPodsPerNode | flag("max-pods-per-node")),
      (.networkConfig.enablePrivateNodes | switch("enable-private-nodes")),
      (.config | (.diskType | flag("disk-type")), (.diskSizeGb | flag("disk-size")),
        (.imageType | flag("image-type")), (.bootDiskKmsKey | flag("boot-disk-kms-key")),
        (.serviceAccount | select(. != "default") | flag("service-account")),
        (.oauthScopes // [] | join(",") | flag("scopes")), (.tags // [] | join(",") | flag("tags")),
        (.workloadMetadataConfig.mode | flag("workload-metadata")),
        (.shieldedInstanceConfig.enableSecureBoot | switch("shielded-secure-boot")),
        (.confidentialNodes.enabled | switch("enable-confidential-nodes")),
        (.gvnic.enabled | switch("enable-gvnic")),
        (select($gpus != "") | .accelerators[0] | $gpus
          + (.gpuDriverInstallationConfig.gpuDriverVersion | if . then sub("INSTALLATION_"; "") else . end
            | part("gpu-driver-version"))
          + (.gpuPartitionSize | part("gpu-partition-size"))
          + (.gpuSharingConfig.gpuSharingStrategy | part("gpu-sharing-strategy"))
          + (.gpuSharingConfig.maxSharedClientsPerGpu | part("max-shared-clients-per-gpu"))
          | flag("accelerator")))
    ] | @sh')
  eval "set -- \"\$@\" $copied"
  gcloud container node-pools create "$name" --num-nodes=0 "$@"
  echo "The MIGs of $name, for Spillway's configuration:"
  gcloud container node-pools describe "$name" "${@:1:3}" --format='value(instanceGroupUrls)'
}
"""


def script(orders: Sequence[Order]) -> str:
    functions = dict.fromkeys(_NODE_POOL if order.on_gke else _MIG for order in orders)
    lines = [_HEADER + "".join(functions)]
    for order in orders:
        calls = [_node_pool(order)] if order.on_gke else _migs(order)
        lines += [f"# {order.title}", *map(shlex.join, calls), ""]
    return "\n".join(lines)


def _migs(order: Order) -> Iterator[list[str]]:
    drop = ["guestAccelerators"] * bool(order.vm.type.gpus) + ["minCpuPlatform"] * (not order.same_family)
    for zone, like in sorted(order.migs.items()):
        where = f"--{'region' if like.regional else 'zone'}={like.location}"
        yield ["mig", order.project, order.name, zone, order.vm.type.name, like.name, where, ",".join(drop)]


def _node_pool(order: Order) -> list[str]:
    vm = order.vm
    flags = {
        "machine-type": vm.type.name,
        "node-locations": ",".join(sorted(order.migs)),
        "node-labels": ",".join(f"{key}={value}" for key, value in order.labels.items()),
        "node-taints": ",".join(map(taint_text, gke_taints(order))),
    }
    gpus = f"type={vm.gpu_type},count={vm.gpus}" if vm.gpus else ""
    call = ["node_pool", order.project, order.location, order.cluster, order.name, order.like, gpus]
    return call + [f"--{name}={value}" for name, value in flags.items() if value] + ["--spot"] * vm.spot
