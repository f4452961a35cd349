"""Runs the services of one home as separate processes. Never imports gRPC, to save memory."""
