"""The gRPC expander: which node group should grow."""
