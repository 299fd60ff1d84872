apiVersion: v2
name: spillway
description: The cluster-autoscaler with Spillway, for Compute Engine. Fixed pools first, least waste after.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
