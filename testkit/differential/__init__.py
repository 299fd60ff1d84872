"""Holds the scheduling model to the real kube-scheduler, on generated clusters and pods."""
