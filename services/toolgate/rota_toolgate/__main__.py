"""Runs the toolgate: `python -m rota_toolgate`."""

from rota.rpc.service_main import run_service
from rota_toolgate.session_sockets import serve_toolgate

if __name__ == "__main__":
    run_service("toolgate", serve_toolgate)
