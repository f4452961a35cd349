"""The owner's web console: a gRPC client of sync that renders its responses as HTML."""
