"""Pods, nodes and groups, and the plan that is made of them."""
