"""The wire formats that the cluster-autoscaler speaks, and their generated stubs."""
