"""Addresses on loopback for the servers that tests start."""

import socket


def find_free_address(host="127.0.0.1"):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.bind((host, 0))
        port = probe.getsockname()[1]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address):
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
