"""Spillway against the stock autoscaler, the tuned one and Karpenter, on one workload."""
