"""Validates a session's setup against this machine, and builds its cage and agent."""

import os
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from rota.errors import BadInputError
from rota.host.backup_paths import list_backup_paths
from rota.host.paths import Home, validate_name
from rota.host.services import COMPOSE_VARIABLE
from rota_runner.agents import Agent, create_agent
from rota_runner.cages import (
    Cage,
    CageSpec,
    SharedPath,
    create_cage,
    probe_cage,
    validate_mount_path,
)
from rota_runner.store.setups import SessionSetup

MAX_SHARES = 100
MAX_SECRETS = 100
# Linux `execve` fails with E2BIG for a much longer variable or argument.
MAX_VALUE_BYTES = 100_000

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")


def build_cage_and_agent(home: Home, setup: SessionSetup) -> tuple[Cage, Agent]:
    agent = create_agent(setup.agent, setup.agent_command)
    spec = CageSpec(
        session=setup.name,
        kind=setup.cage,
        working_directory=Path(setup.working_directory),
        home=home.get_session_home(setup.name),
        socket=home.get_session_socket(setup.name),
        private_directories=(home.root,),
        workers_socket=home.get_service_socket("toolgate"),
        shares=tuple(map(_parse_share, setup.shares)),
        secrets=setup.secrets,
        programs=agent.programs,
    )
    return create_cage(spec), agent


async def validate_setup(home: Home, setup: SessionSetup) -> SessionSetup:
    """Return `setup` with resolved paths, or raise BadInputError that names the invalid field."""
    validate_name(setup.name, kind="session")
    _validate_value(setup.agent_command, "The agent's command", field="agent_cmd")
    create_agent(setup.agent, setup.agent_command)
    _validate_secrets(setup.secrets)
    _validate_jobs_directory(setup.jobs_directory)
    if len(setup.shares) > MAX_SHARES:
        raise BadInputError(
            f"A session may have {MAX_SHARES} shares, not {len(setup.shares)}. "
            "Share a parent directory instead.",
            field="share",
        )
    if setup.cage != "worker":  # A worker's paths refer to its own container.
        if os.environ.get(COMPOSE_VARIABLE):
            raise BadInputError(
                "Under Compose a session works in a container of its own, or it would run beside "
                "every session's secrets. Use deploy/add-session, or --cage worker.",
                field="cage",
            )
        directory = _resolve_path(home, setup.working_directory, field="dir")
        if not directory.is_dir():
            raise BadInputError(f"{directory} is not a directory. Name a directory.", field="dir")
        shares = {
            _resolve_path(home, str(share.path), field="share"): ":rw" if share.writable else ""
            for share in map(_parse_share, setup.shares)
        }
        share_specs = [f"{path}{access}" for path, access in shares.items()]
        setup = replace(setup, working_directory=str(directory), shares=share_specs)
    await probe_cage(setup.cage)
    return setup


def _parse_share(text: str) -> SharedPath:
    return SharedPath(Path(text.removesuffix(":rw").removesuffix(":ro")), text.endswith(":rw"))


def _resolve_path(home: Home, path: str, *, field: str) -> Path:
    _validate_value(path, "The path", field=field)
    if not Path(path).is_absolute():
        raise BadInputError(f"The {field} {path!r} must be an absolute path.", field=field)
    real_path = validate_mount_path(Path(path), (home.root,), field=field)
    for backup_path in list_backup_paths(home):
        if backup_path.is_relative_to(real_path):
            raise BadInputError(
                f"The {field} {real_path} contains the backup {backup_path}, which holds this "
                "machine's keys. Move the backup to where no session can read it, and try again.",
                field=field,
            )
    return real_path


def _validate_secrets(secrets: dict[str, str]) -> None:
    if len(secrets) > MAX_SECRETS:
        raise BadInputError(
            f"A session may have {MAX_SECRETS} secrets, not {len(secrets)}. Share a file instead.",
            field="secret",
        )
    for name, value in secrets.items():
        if not _VARIABLE_NAME.fullmatch(name):
            # `name` is omitted from the message, because it may be the secret's value.
            raise BadInputError(
                "A secret's name must be an environment variable name, such as GH_TOKEN.",
                field="secret",
            )
        if not value:
            raise BadInputError(f"The secret {name} has no value. Give it one.", field="secret")
        _validate_value(value, f"The secret {name}", field="secret")


def _validate_jobs_directory(jobs_directory: str) -> None:
    _validate_value(jobs_directory, "The jobs directory", field="jobs")
    if (path := PurePosixPath(jobs_directory)).is_absolute() or ".." in path.parts:
        raise BadInputError(
            "The jobs directory must be inside the session's directory. "
            "Give a relative path without `..`.",
            field="jobs",
        )


def _validate_value(value: str, label: str, *, field: str) -> None:
    if "\0" in value or len(value.encode()) > MAX_VALUE_BYTES:
        raise BadInputError(
            f"{label} must have no NUL character, and at most {MAX_VALUE_BYTES:,} bytes.",
            field=field,
        )
