"""The real `rota up` in a temporary home, with helpers for its CLI and gRPC stubs."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from rota.host.paths import Home
from rota.rpc.channels import open_blocking_channel
from rota.v1 import admin_pb2, fleet_pb2, owner_pb2, schedule_pb2
from rota.v1.admin_pb2_grpc import AdminStub
from rota.v1.fleet_pb2_grpc import FleetStub
from rota.v1.owner_pb2_grpc import OwnerStub
from rota.v1.schedule_pb2_grpc import ScheduleStub
from tests.support.waiting import WAIT_TIMEOUT_S, wait_until

ROTA = str(Path(sys.executable).with_name("rota"))
ZONE = "Europe/Prague"
# Never due during a test.
DAILY = "daily at 08:00 starting tomorrow"


def build_isolated_environment():
    """Return `os.environ` without the variables that refer to a real home, collector or login."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ROTA_", "OTEL_", "CLAUDE", "ANTHROPIC_"))
    }
    return environment | {"TZ": ZONE}


class Machine:
    """Use as a context manager, or call `start` and `stop`. Its time zone is `ZONE`.

    `up` holds the arguments of `rota up`; the console is off unless they enable it.
    """

    running = []  # noqa: RUF012 - every started machine, for the report of a failed test

    def __init__(self, directory, *, name="laptop", up=(), env=None, executable=ROTA):
        self.executable = executable
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.name = name
        self.home = Home(self.directory.resolve() / "home")
        self.up_arguments = list(up)
        self.env = build_isolated_environment() | {
            "ROTA_HOME": str(self.home.root),
            "ROTA_MACHINE": name,
            "ROTA_CONSOLE": "off",
            "ROTA_LOG": "debug",
            **(env or {}),
        }
        self.process = None
        self._log_path = self.directory / "up.log"
        self._channels = {}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    # Processes

    def start(self, *, stdin="", wait=True):
        """Run `rota up`. With `wait=False`, several machines can start at once."""
        self._ready_line_count = self._count_ready_lines()
        with self._log_path.open("a") as log:
            self.process = subprocess.Popen(
                [self.executable, "up", *self.up_arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self.env,
                cwd=self.directory,
                text=True,
            )
        Machine.running.append(self)
        self.process.stdin.write(stdin)
        self.process.stdin.close()
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, f"`rota up` ended:\n{self.read_log()}"
            return self._count_ready_lines() > self._ready_line_count

        try:
            wait_until(is_ready, "`rota up` to be ready")
        except BaseException:
            print(self.read_log())
            self.stop()
            raise
        return self

    def stop(self, signal_number=signal.SIGTERM):
        """Signal the supervisor, wait for every service to exit, and return its exit status."""
        if self.process is None:
            return None
        services = self._find_services()
        self.process.send_signal(signal_number)
        status = self.process.wait(WAIT_TIMEOUT_S)
        wait_until(lambda: not any(map(is_alive, services.values())), "the services to end")
        self.process = None
        Machine.running.remove(self)
        while self._channels:
            self._channels.popitem()[1].close()
        return status

    def crash(self):
        """SIGKILL the supervisor and every service, to simulate a power failure."""
        self.process.send_signal(signal.SIGSTOP)
        for service in self._find_services().values():
            service.kill()
        self.stop(signal.SIGKILL)

    def restart(self):
        self.stop()
        return self.start()

    def get_pids(self):
        """Return the process id of each running service, by service name."""
        return {name: process.pid for name, process in self._find_services().items()}

    def kill_service(self, service, signal_number=signal.SIGKILL):
        """Kill `service`, and wait until the supervisor has restarted it."""
        old_pid = self.get_pids()[service]
        os.kill(old_pid, signal_number)
        wait_until(lambda: self.get_pids().get(service, old_pid) != old_pid, f"a new {service}")

    def read_log(self):
        return self._log_path.read_text(errors="replace") if self._log_path.exists() else ""

    def _count_ready_lines(self):
        return sum(line.startswith("ready") for line in self.read_log().splitlines())

    def _find_services(self):
        processes = {}
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.Error, IndexError):
                    if (module := child.cmdline()[-1]).startswith("rota_"):
                        processes[module.removeprefix("rota_")] = child
        return processes

    # The command line

    def run_cli(self, *arguments, status=0, stdin="", inside=None, env=None, cwd=None):
        """Run `rota`, as the owner or `inside` a session, expecting `status` unless it is None."""
        socket_env = {"ROTA_SOCKET": str(self.home.get_session_socket(inside))} if inside else {}
        result = subprocess.run(
            [self.executable, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            env=self.env | socket_env | (env or {}),
            cwd=cwd or self.directory,
            timeout=2 * WAIT_TIMEOUT_S,
        )
        assert status in (None, result.returncode), (
            f"rota {arguments} ended with {result.returncode}:\n{result.stdout}{result.stderr}"
        )
        return result

    def run_json(self, *arguments, **options):
        return json.loads(self.run_cli(*arguments, "--json", **options).stdout)

    # gRPC stubs: a hundred times faster than the CLI. They raise `grpc.RpcError`.

    @property
    def schedule(self):
        return ScheduleStub(self.get_channel(self.home.get_sync_socket("owner")))

    @property
    def owner(self):
        return OwnerStub(self.get_channel(self.home.get_sync_socket("owner")))

    @property
    def fleet(self):
        return FleetStub(self.get_channel(self.home.get_sync_socket("owner")))

    @property
    def admin(self):
        return AdminStub(self.get_channel(self.home.get_service_socket("runner")))

    def as_session(self, session):
        """Return a Schedule stub on the socket of `session`."""
        socket = self.home.get_session_socket(session)
        wait_until(socket.exists, f"the socket of {session}")
        return ScheduleStub(self.get_channel(socket))

    def get_channel(self, socket):
        if socket not in self._channels:
            self._channels[socket] = open_blocking_channel(socket)
        return self._channels[socket]

    # Convenience methods

    def add_session(self, name, *, grant=True, policy=None, **setup):
        """Add a session, by default with an uncaged `cat` as its agent, and return its directory.

        `setup` holds fields of `SessionSetup`, and `policy` fields of `SetPolicyRequest`.
        """
        directory = Path(setup.pop("folder", self.directory / "work" / name))
        directory.mkdir(parents=True, exist_ok=True)
        agent = {} if "agent" in setup else {"agent": "command", "agent_command": "cat"}
        setup = {"cage": "none", **agent, **setup}
        self.admin.AddSession(admin_pb2.SessionSetup(name=name, folder=str(directory), **setup))
        if grant:
            self.fleet.Grant(fleet_pb2.GrantRequest(session=f"{self.name}/{name}"))
            wait_until(lambda: self.get_session(name).state == "active", f"{name} to be active")
        if policy:
            self.owner.SetPolicy(owner_pb2.SetPolicyRequest(session=name, **policy))
        return directory

    def get_session(self, name):
        sessions = self.schedule.ListSessions(schedule_pb2.ListSessionsRequest()).sessions
        return next(
            session
            for session in sessions
            if name in (session.full_name, session.announcement.name)
        )

    def add_routine(self, session, title, when=DAILY, *, by_session=False, **draft):
        """Add a routine from fields of `Draft`, with plain lists, and return its id."""
        for field in {"checks", "attendees", "remind_min"} & draft.keys():
            draft[field] = {"values": draft[field]}
        change = {"session": "" if by_session else session, "put": draft}
        draft |= {"title": title, "when": when}
        stub = self.as_session(session) if by_session else self.schedule
        request = schedule_pb2.ApplyRequest(
            request_id=os.urandom(16).hex(), changes=[change], confirmed=True
        )
        return stub.Apply(request).results[0].listing.standing.newest.routine.id

    def run_now(self, routine, *, session="", force=False):
        """Run a routine to its end, and return the `RunDetail`."""
        name = {"session": session, "routine": routine}
        request = owner_pb2.RunNowRequest(routine=name, force=force, wait=True)
        return self.owner.RunNow(request, timeout=2 * WAIT_TIMEOUT_S).run

    def list_runs(self, routine="", *, session="", limit=1000):
        """Return the `Run` of each occurrence that has ended, oldest first."""
        request = schedule_pb2.ListRunsRequest(session=session, routine=routine, limit=limit)
        details = self.schedule.ListRuns(request).runs
        return [detail.run for detail in details if detail.run.outcome != "running"]

    def wait_for_runs(self, routine, count=1, *, session=""):
        wait_until(lambda: len(self.list_runs(routine, session=session)) >= count, f"{count} runs")
        return self.list_runs(routine, session=session)

    def list_notices(self, session=""):
        return list(self.owner.GetInbox(owner_pb2.GetInboxRequest(session=session)).notices)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
