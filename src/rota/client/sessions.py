"""Finds, creates and updates sessions."""

import time
from pathlib import Path

from rota.client import connection
from rota.client.environment import is_in_session
from rota.client.sockets import is_listening
from rota.errors import BadInputError, NotFoundError
from rota.host.clock import get_local_zone
from rota.session_name import SessionName
from rota.v1 import admin_pb2
from rota.v1.admin_pb2 import SessionSetup
from rota.v1.fleet_pb2 import GrantRequest, ListMachinesRequest, Machine
from rota.v1.owner_pb2 import SetPolicyRequest
from rota.v1.session_pb2 import Session

_ACTIVATION_TIMEOUT_S = 10.0
_POLL_INTERVAL_S = 0.01


def create_session(setup: SessionSetup, policy: SetPolicyRequest) -> Session:
    """Add a session with `setup`. On an owner device, grant it a schedule and wait until usable.

    `policy` has the fields that differ from the defaults. Nothing is added if one is invalid.
    """
    _validate_policy(policy)
    machine = get_local_machine()
    if policy.ListFields() and machine.role != "owner":
        raise BadInputError(
            "Limits and write access are the owner's to set, and this is not an owner device. "
            "Leave them out here, and give them to `rota session grant` there."
        )
    connection.get_admin_stub().AddSession(setup)
    return ensure_schedule(setup.name, policy, machine)


def update_setup(setup: SessionSetup, *, pending_policy: SetPolicyRequest) -> None:
    """Replace a local session's setup, unless `pending_policy`, to be set next, is invalid."""
    _validate_policy(pending_policy)
    connection.get_admin_stub().UpdateSession(setup)


def ensure_schedule(name: str, policy: SetPolicyRequest, machine: Machine) -> Session:
    """Grant the session `name` of the local `machine` a schedule, if that is an owner device."""
    full_name = str(SessionName(machine.name, name))
    # On another machine, `Grant` returns the error that explains why `policy` cannot be set.
    if machine.role == "owner" or policy.ListFields():
        return grant_schedule(GrantRequest(session=full_name, policy=policy))
    return find_session(full_name)


def grant_schedule(request: GrantRequest) -> Session:
    """Call `Grant` and, for a local session, wait until its socket accepts calls."""
    response = connection.get_fleet_stub().Grant(request)
    advice = list(response.advice)
    session = _wait_until_active(response) if response.local else response
    session.advice[:] = advice
    return session


def find_local_setup(name: str) -> SessionSetup | None:
    try:
        return connection.get_admin_stub().GetSession(admin_pb2.SessionName(name=name))
    except NotFoundError:
        return None


def _validate_policy(policy: SetPolicyRequest) -> None:
    if policy.ListFields():
        connection.get_owner_stub().ValidatePolicy(policy)


def _wait_until_active(session: Session) -> Session:
    socket = connection.get_home().get_session_socket(session.announcement.name)
    deadline_s = time.monotonic() + _ACTIVATION_TIMEOUT_S
    while time.monotonic() < deadline_s and not (
        session.state == "active" and (connection.is_in_compose() or is_listening(socket))
    ):
        time.sleep(_POLL_INTERVAL_S)
        session = find_session(session.full_name)
    return session


def find_session_by_directory(directory: Path) -> str:
    """Return the session with the innermost working directory containing `directory`, or "".

    The result is a full name. It is also "" if two sessions share that working directory.
    """
    names_by_directory: dict[Path, list[str]] = {}
    for session in connection.list_sessions():
        # A worker's working directory is a path in its container, not on this host.
        if session.local and session.announcement.cage != "worker":
            setup = connection.get_admin_stub().GetSession(
                admin_pb2.SessionName(name=session.announcement.name)
            )
            names_by_directory.setdefault(Path(setup.folder), []).append(session.full_name)
    nearest_names = next(
        (
            names_by_directory[ancestor]
            for ancestor in (directory, *directory.parents)
            if ancestor in names_by_directory
        ),
        [],
    )
    return nearest_names[0] if len(nearest_names) == 1 else ""


def get_local_machine() -> Machine:
    machines = connection.get_fleet_stub().ListMachines(ListMachinesRequest()).machines
    return next(machine for machine in machines if machine.local)


def find_session(name: str, *, prefer_local: bool = False) -> Session:
    """Return the session with the short or full `name`. Raises if it is unknown or ambiguous."""
    sessions = connection.list_sessions()
    query = SessionName.parse(name)
    matches = [
        session for session in sessions if query.matches(session.machine, session.announcement.name)
    ]
    if prefer_local:
        matches = [session for session in matches if session.local] or matches
    if not matches:
        raise NotFoundError(f"There is no session {name!r}. `rota session list` shows them.")
    if len(matches) > 1:
        names = " or ".join(session.full_name for session in matches)
        raise BadInputError(f"Several sessions are called {name!r}. Say {names}.")
    return matches[0]


def get_default_zone(name: str) -> str:
    """Return the zone of the session `name`, or of the one that `rota add` would select.

    Falls back to this machine's zone if the selection is ambiguous.
    """
    candidates = [find_session(name)] if name else connection.list_sessions()
    zones = {candidate.policy.zone for candidate in candidates} - {""}
    if len(zones) > 1 and not is_in_session() and (name := find_session_by_directory(Path.cwd())):
        zones = {find_session(name).policy.zone} - {""}
    return zones.pop() if len(zones) == 1 else get_local_zone()
