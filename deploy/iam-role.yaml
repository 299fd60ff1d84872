# gcloud iam roles create spillway --project PROJECT --file deploy/iam-role.yaml
# Reading prices takes no permission, only: gcloud services enable cloudbilling.googleapis.com
title: Spillway
description: Reads managed instance groups, and adds and removes their VMs.
stage: GA
includedPermissions:
  - compute.instanceGroupManagers.get
  - compute.instanceGroupManagers.list
  # The only write. A dry run does without it.
  - compute.instanceGroupManagers.update
  - compute.instanceTemplates.get
  # Read only for a VM whose instance template has been deleted.
  - compute.instances.get
  # With compute.reservations.list, shows what is prepaid. Without either, every VM counts at its full price.
  - compute.instances.list
  - compute.machineTypes.get
  # All-region quotas, for `spillway doctor`.
  - compute.projects.get
  # The region's operations are read only for an elastic MIG that is regional.
  - compute.regionOperations.get
  - compute.regionOperations.list
  # Quotas, for `spillway doctor`.
  - compute.regions.get
  - compute.reservations.list
  - compute.zoneOperations.get
  - compute.zoneOperations.list
