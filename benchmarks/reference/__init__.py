"""An ordinary cluster and its day, run once under Spillway and once under the stock autoscaler."""
