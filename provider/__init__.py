"""The externalgrpc cloud provider: Compute Engine instance groups as the autoscaler's node groups."""
