"""Kubernetes' and Compute Engine's basic types."""
