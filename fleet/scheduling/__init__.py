"""The only answer to whether a pod fits, and where it would land."""
