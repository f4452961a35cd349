"""The gRPC services that sync offers to each role."""
