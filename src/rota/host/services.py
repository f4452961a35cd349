"""The table of services, and the constants that they share with the supervisor.

To add a service, add its name to `Service` and its row to `SERVICES`. The supervisor, backups,
health checks and paths all read the table. Importing this module does not load gRPC.
"""

from typing import Literal, NamedTuple

Service = Literal["sync", "toolgate", "runner", "console", "bridge"]
# Sync serves each role on a separate socket, which determines the caller's permissions.
Role = Literal["owner", "runner", "toolgate", "bridge"]

IDENTITY_FILE = "identity.json"
SYNC_STORE_FILE = "sync.db"
RUNNER_STORE_FILE = "runner.db"
LOGIN_STORE_FILE = "logins.db"
BRIDGE_SETTINGS_FILE = "settings.json"

# Set by a supervisor that holds the service's stdin open, so that EOF signals its exit.
SUPERVISED_VARIABLE = "ROTA_SUPERVISED"
# A restart will not help: an administrator must fix the logged error (sysexits' EX_CONFIG).
EXIT_CONFIG_ERROR = 78
# Set by compose.yaml, where Docker is the supervisor and each service sees only its own sockets.
COMPOSE_VARIABLE = "ROTA_COMPOSE"
# A restore leaves this file in the state directories of the runner, so that nothing from before it
# runs, and of sync, so that it reapplies revocations.
RESTORED_MARKER = "restored"
# A restore moves the files that it replaces into a subdirectory whose name has this prefix.
REPLACED_DIRECTORY_PREFIX = ".rota-replaced-"
# This file exists in each service's state directory while a restore replaces its files.
RESTORE_IN_PROGRESS_MARKER = "restore-unfinished"
# Each variable configures one bridge component, and so enables the bridge.
BRIDGE_VARIABLES = {
    "feed": "ROTA_FEED",
    "loam": "ROTA_LOAM",
    "waku": "ROTA_WAKU",
    "watch": "ROTA_WATCH",
}
# The console's listen address, or `DISABLED_VALUE`.
CONSOLE_VARIABLE = "ROTA_CONSOLE"
DISABLED_VALUE = "off"


class ServiceSpec(NamedTuple):
    """One service. It runs as `python -m rota_NAME`, with its state in `ROTA_HOME/NAME`."""

    sync_role: Role
    """The role of the sync socket that it connects to."""
    is_core: bool = False
    """Whether it runs on every machine. `rota up` fails if a core service cannot start."""
    state_files: tuple[str, ...] = ()
    """The files that show that it has run. If there are none, backups omit its directory."""
    state_subdirectories: tuple[str, ...] = ()
    """Subdirectories of JSON files that backups also include."""
    failure_impact: str = ""
    """What `rota health` reports if it does not respond. If empty, the runner does not check it."""

    # An optional service runs while a command requests it, or if one of these fields enables it.
    machine_roles: tuple[str, ...] = ()
    """The roles of the machines that run it by default."""
    disabling_variable: str = ""
    """An environment variable that overrides `machine_roles` if it is `DISABLED_VALUE`."""
    enabling_variables: tuple[str, ...] = ()
    """Environment variables that enable it, unless they are empty or `DISABLED_VALUE`."""
    enabling_file: str = ""
    """A state file whose existence enables it."""


# In start order. The supervisor stops them in reverse order.
SERVICES: dict[Service, ServiceSpec] = {
    "sync": ServiceSpec("owner", is_core=True, state_files=(IDENTITY_FILE, SYNC_STORE_FILE)),
    "toolgate": ServiceSpec(
        "toolgate",
        is_core=True,
        failure_impact="Sessions cannot read or change their schedules, and container cages run "
        "nothing.",
    ),
    "runner": ServiceSpec(
        "runner", is_core=True, state_files=(RUNNER_STORE_FILE,), state_subdirectories=("jobs",)
    ),
    "console": ServiceSpec(
        "owner",
        state_files=(LOGIN_STORE_FILE,),
        failure_impact="Its pages do not load.",
        machine_roles=("owner",),
        disabling_variable=CONSOLE_VARIABLE,
    ),
    "bridge": ServiceSpec(
        "bridge",
        state_files=(BRIDGE_SETTINGS_FILE,),
        failure_impact="The feed and the Scala apps are not updated.",
        machine_roles=("bridge",),
        enabling_variables=tuple(BRIDGE_VARIABLES.values()),
        enabling_file=BRIDGE_SETTINGS_FILE,
    ),
}
CORE_SERVICES = tuple(service for service, spec in SERVICES.items() if spec.is_core)
OPTIONAL_SERVICES = tuple(service for service, spec in SERVICES.items() if not spec.is_core)


def list_services_with_role(role: Role) -> list[Service]:
    return [service for service, spec in SERVICES.items() if spec.sync_role == role]
