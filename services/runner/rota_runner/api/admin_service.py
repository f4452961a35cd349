"""The Admin service: this machine's sessions, for a local administrator. See admin.proto."""

from contextlib import suppress
from dataclasses import replace

from rota.errors import LimitError, RefusedError, RotaError, UnavailableError
from rota.host.paths import Home
from rota.model.limits import MAX_SESSIONS_PER_MACHINE
from rota.rpc.server import RpcContext
from rota.v1 import admin_pb2
from rota.v1.admin_pb2_grpc import AdminServicer
from rota_runner.api.sync_client import SyncClient
from rota_runner.app.recovery import StorageFaultRecovery
from rota_runner.app.session_factory import validate_setup
from rota_runner.store.setups import SessionSetup


class AdminService(AdminServicer):
    """Adds, updates and removes session setups, and announces the resulting list to sync."""

    def __init__(self, home: Home, recovery: StorageFaultRecovery, sync_client: SyncClient) -> None:
        self._home, self._recovery, self._sync_client = home, recovery, sync_client

    async def AddSession(
        self, request: admin_pb2.SessionSetup, _: RpcContext
    ) -> admin_pb2.SessionSetup:
        async with self._sync_client.announce_lock:
            runner = self._recovery.runner
            if request.name in runner.runtimes:
                raise RefusedError(
                    f"There is already a session {request.name!r}. "
                    "Change it with `rota session set`, or choose another name."
                )
            if len(runner.runtimes) >= MAX_SESSIONS_PER_MACHINE:
                raise LimitError(
                    f"Cannot add session {request.name!r}: a machine may have "
                    f"{MAX_SESSIONS_PER_MACHINE:,} sessions. Remove one."
                )
            added_ms = self._recovery.dependencies.clock.get_now_ms()
            setup = await validate_setup(
                self._home, replace(_parse_setup(request), added_ms=added_ms)
            )
            runner.save_session(setup)
            try:
                await self._sync_client.announce_sessions(runner.list_announcements())
            except RotaError:
                await runner.remove_session(setup.name)
                raise
        return _to_masked_message(setup)

    async def UpdateSession(
        self, request: admin_pb2.SessionSetup, _: RpcContext
    ) -> admin_pb2.SessionSetup:
        async with self._sync_client.announce_lock:
            previous_setup, setup = self._get_setup(request.name), _parse_setup(request)
            secrets = {
                name: value or previous_setup.secrets.get(name, "")
                for name, value in setup.secrets.items()
            }
            setup = replace(setup, secrets=secrets, added_ms=previous_setup.added_ms)
            self._recovery.runner.save_session(setup := await validate_setup(self._home, setup))
            await self._announce_sessions()
        return _to_masked_message(setup)

    async def RemoveSession(
        self, request: admin_pb2.SessionName, _: RpcContext
    ) -> admin_pb2.RemoveSessionResponse:
        async with self._sync_client.announce_lock:
            await self._recovery.runner.remove_session(request.name)
            await self._announce_sessions()
        return admin_pb2.RemoveSessionResponse()

    async def GetSession(
        self, request: admin_pb2.SessionName, _: RpcContext
    ) -> admin_pb2.SessionSetup:
        return _to_masked_message(self._get_setup(request.name))

    async def PrepareExec(
        self, request: admin_pb2.PrepareExecRequest, _: RpcContext
    ) -> admin_pb2.PrepareExecResponse:
        session = self._recovery.runner.get_runtime(request.session).session
        launch = session.cage.build_exec_spec(
            list(request.argv) or session.agent.build_login_argv()
        )
        return admin_pb2.PrepareExecResponse(argv=launch.argv, env=launch.env, cwd=str(launch.cwd))

    def _get_setup(self, name: str) -> SessionSetup:
        return self._recovery.runner.get_runtime(name).session.setup

    async def _announce_sessions(self) -> None:
        with suppress(UnavailableError):  # The sessions are announced again on reconnection.
            await self._sync_client.announce_sessions(self._recovery.runner.list_announcements())


def _parse_setup(request: admin_pb2.SessionSetup) -> SessionSetup:
    return SessionSetup(
        name=request.name,
        working_directory=request.folder,
        agent=request.agent,
        agent_command=request.agent_command,
        cage=request.cage or "bwrap",
        shares=list(request.shares),
        secrets=dict(request.secrets),
        jobs_directory=request.jobs,
    )


def _to_masked_message(setup: SessionSetup) -> admin_pb2.SessionSetup:
    return admin_pb2.SessionSetup(
        name=setup.name,
        folder=setup.working_directory,
        agent=setup.agent,
        agent_command=setup.agent_command,
        cage=setup.cage,
        shares=setup.shares,
        secrets=dict.fromkeys(setup.secrets, ""),
        jobs=setup.jobs_directory,
    )
