"""What Spillway would do with a cluster as it is now, worked out by running the planner forward in memory."""
