"""Replays a trace of pods against a model of Kubernetes and its autoscaler, under competing policies."""
