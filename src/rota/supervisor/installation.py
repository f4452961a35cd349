"""Installs and removes the systemd unit or launchd agent that starts Rota at login."""

import hashlib
import os
import shlex
import subprocess
from collections.abc import Sequence

import platformdirs

from rota.host import wakeup_pipe
from rota.host.files import write_durably
from rota.host.launcher import build_module_command
from rota.host.paths import Home, ensure_private_directory
from rota.host.services import CONSOLE_VARIABLE, SERVICES
from rota.supervisor.autostart import CommandList, LaunchdAgent, SystemdUnit

# A service starts with a minimal environment, and would not find `claude`, `gh` or `node`.
_INHERITED_VARIABLES = (
    *("PATH", "LANG", "TZ"),
    *(CONSOLE_VARIABLE, "ROTA_CONSOLE_URL", "ROTA_MESH", "ROTA_MESH_ADDRESS"),
    *(variable for spec in SERVICES.values() for variable in spec.enabling_variables),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
    *("NIX_SSL_CERT_FILE", "CODEX_CA_CERTIFICATE"),
)
# Programs accept these names in upper or lower case.
_PROXY_VARIABLES = (
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "grpc_proxy",
    "no_grpc_proxy",
)

ServiceUnit = SystemdUnit | LaunchdAgent


def create_unit(manager: str, home: Home) -> ServiceUnit:
    """Return the unit for `home`. A non-default state directory gets a unique name suffix."""
    is_default_home = home.root == platformdirs.user_data_path("rota").resolve()
    suffix = "" if is_default_home else f"-{hashlib.sha256(bytes(home.root)).hexdigest()[:8]}"
    return SystemdUnit(suffix) if manager == "systemd" else LaunchdAgent(suffix)


def render_definition(unit: ServiceUnit, home: Home, up_options: Sequence[str]) -> bytes:
    """Render a unit file that runs `rota up` with `up_options` and the inherited variables."""
    environment = {name: value for name, value in sorted(os.environ.items()) if _is_inherited(name)}
    return unit.render_definition(
        build_module_command("rota", "up", *up_options),
        {**environment, "ROTA_HOME": str(home.root)},
        home.root / "up.log",
    )


def install_unit(unit: ServiceUnit, home: Home, definition: bytes) -> str:
    """Write `definition`, then enable and start `unit`. Returns an error message on failure."""
    ensure_private_directory(home.root)
    unit.path.parent.mkdir(parents=True, exist_ok=True)
    # A proxy's URL or an OTLP header may hold a credential.
    write_durably(unit.path, definition)

    was_active = is_unit_active(unit)
    is_started_manually = wakeup_pipe.is_supervisor_running(home) and not was_active
    commands = [
        *(unit.build_remove_commands() if was_active else []),
        *unit.build_enable_commands(),
    ]
    if is_started_manually:
        hint = f"Stop your own `rota up`, then run `{shlex.join(unit.build_start_commands()[0])}`."
        return _run_commands(commands) or hint
    return _run_commands([*commands, *unit.build_start_commands()])


def uninstall_unit(unit: ServiceUnit) -> str:
    """Stop `unit` and delete its file. Returns an error message if it could not be stopped."""
    error_message = _run_commands(unit.build_remove_commands()) if unit.path.exists() else ""
    unit.path.unlink(missing_ok=True)
    return error_message


def is_unit_active(unit: ServiceUnit) -> bool:
    return not _run_commands([unit.build_status_command()])


def _is_inherited(name: str) -> bool:
    return (
        name in _INHERITED_VARIABLES or name.lower() in _PROXY_VARIABLES or name.startswith("OTEL_")
    )


def _run_commands(commands: CommandList) -> str:
    """Run `commands` until one fails. Returns its error message, or "" if all succeed."""
    for argv in commands:
        try:
            result = subprocess.run(argv, capture_output=True, text=True, errors="replace")
        except FileNotFoundError:
            return f"This system has no {argv[0]}."
        if result.returncode:
            return f"`{shlex.join(argv)}` failed: {result.stderr.strip()}"
    return ""
