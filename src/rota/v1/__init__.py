"""Stubs generated from protos/rota/v1 by `make stubs`."""
