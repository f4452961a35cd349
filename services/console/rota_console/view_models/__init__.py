"""Values that templates render, computed from gRPC responses without I/O."""
