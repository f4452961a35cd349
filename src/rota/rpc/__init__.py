"""gRPC channels and servers, with error translation, tracing and message conversion."""
