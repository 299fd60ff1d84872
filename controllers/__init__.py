"""Watches the cluster and carries out plans on it."""
