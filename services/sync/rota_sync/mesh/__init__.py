"""Replication between machines: the protocol and its connections."""
