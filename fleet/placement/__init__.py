"""Taints and deletion costs, which steer the scheduler and the ReplicaSets."""
