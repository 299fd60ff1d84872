"""Pods, nodes and groups, as decisions see them."""
