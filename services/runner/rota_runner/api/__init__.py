"""The runner's gRPC servicer, live call handler and client of sync."""
