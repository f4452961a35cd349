"""The supervisor's event loop, which starts, restarts and stops the services."""

import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from rota.client.sockets import is_listening
from rota.errors import DamagedStoreError, RefusedError, UnavailableError
from rota.host import wakeup_pipe
from rota.host.launcher import build_module_command
from rota.host.locks import hold_exclusive_lock
from rota.host.paths import Home
from rota.host.services import (
    CORE_SERVICES,
    EXIT_CONFIG_ERROR,
    SERVICES,
    SUPERVISED_VARIABLE,
    Service,
)
from rota.supervisor import service_selection
from rota.supervisor.log_relay import STDERR_FD, LogRelay
from rota.supervisor.service_process import ServiceProcess

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Time between SIGTERM and SIGKILL. The runner needs it to kill its commands and record their runs.
STOP_TIMEOUT_S = 15.0
# After this many exits before the first successful start, a service is not restarted.
MAX_EXITS_BEFORE_READY = 3
_POLL_INTERVAL_S = 0.02
_STDIN_FD = 0

ReadyCallback = Callable[[str, list[Service]], None]


def supervise_services(home: Home, on_ready: ReadyCallback) -> None:
    """Run the services until a stop signal. Calls `on_ready(machine_name, services)` once."""
    locked_message = (
        f"Rota is already running on {home.root}. Stop that one, or set another ROTA_HOME."
    )
    with (
        hold_exclusive_lock(home.supervisor_directory / "lock", error_message=locked_message),
        wakeup_pipe.open_reader(home) as wakeup_fd,
    ):
        supervisor = _Supervisor(home, wakeup_fd)
        try:
            supervisor.run(on_ready)
        except _StopRequested:
            pass
        finally:
            supervisor.stop()


def _check_state_directories(home: Home) -> None:
    """Raise if a state directory was emptied, which its service would treat as a first start."""
    for service in CORE_SERVICES:
        directory = home.get_state_directory(service)
        has_had_state = SERVICES[service].state_files and home.used_marker.exists()
        if has_had_state and not any(directory.glob("*")):
            raise DamagedStoreError(
                f"All files in {directory} have been deleted. Restore a backup with "
                f"`rota backup --restore`. To continue without one, also delete {home.used_marker}."
            )


class _StopRequested(Exception):
    pass


class _Supervisor:
    def __init__(self, home: Home, wakeup_fd: int) -> None:
        self._home = home
        self._wakeup_fd = wakeup_fd
        self._parent_fds = [_STDIN_FD] if os.environ.get(SUPERVISED_VARIABLE) else []
        self._relay = LogRelay()
        self._children: dict[Service, ServiceProcess] = {}
        self._role = ""
        # Signals arrive as bytes on the wakeup pipe, so that one `select` covers all events.
        signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        for signal_number in (*STOP_SIGNALS, signal.SIGCHLD):
            if (
                signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN
            ):  # nohup
                signal.signal(signal_number, lambda *_: None)

    def run(self, on_ready: ReadyCallback) -> None:
        self._wait_for_orphan_exit()
        _check_state_directories(self._home)
        for service in CORE_SERVICES:
            self._start_service(service)
        machine, self._role = self._run_readiness_probe()
        if not self._home.used_marker.exists():
            self._home.used_marker.touch()
        self._reconcile_optional_services()
        while any(self._is_starting(child) for child in self._children.values()):
            self._process_events(_POLL_INTERVAL_S)
        on_ready(machine, [name for name, child in self._children.items() if child.process])
        while True:
            self._process_events()

    def stop(self) -> None:
        for child in reversed(self._children.values()):
            self._stop_service(child)
        self._relay.flush()
        signal.set_wakeup_fd(-1)

    def _wait_for_orphan_exit(self) -> None:
        """Wait until the services of a killed supervisor have exited and released their locks."""
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        while time.monotonic() < deadline_s:
            with suppress(RefusedError), ExitStack() as held_locks:
                for lock_path in self._home.root.glob("*/lock"):
                    held_locks.enter_context(hold_exclusive_lock(lock_path, error_message=""))
                return
            self._process_events(_POLL_INTERVAL_S)

    def _run_readiness_probe(self) -> tuple[str, str]:
        with subprocess.Popen(
            build_module_command("rota.supervisor.readiness_probe"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as probe:
            try:
                while probe.poll() is None:
                    self._process_events()
                stdout, stderr = probe.communicate()
            finally:
                probe.kill()
        if probe.returncode:
            self._process_events(0)  # Ctrl-C reaches the probe too.
            last_line = stderr.strip().rpartition("\n")[2]
            raise UnavailableError(f"The services started, but the probe failed: {last_line}")
        machine, role = stdout.split()
        return machine, role

    def _is_starting(self, child: ServiceProcess) -> bool:
        return not (
            child.service in CORE_SERVICES
            or child.exit_count
            or is_listening(self._home.get_service_socket(child.service))
        )

    def _start_service(self, service: Service) -> None:
        self._children[service] = child = ServiceProcess(
            service, self._home, self._relay.enqueue_line
        )
        child.start(time.monotonic())

    def _reconcile_optional_services(self) -> None:
        optional_services = service_selection.select_optional_services(self._home, self._role)
        for service, child in list(self._children.items()):
            if service not in CORE_SERVICES and (
                service not in optional_services or not child.process
            ):
                self._stop_service(self._children.pop(service))
        for service in optional_services:
            if service not in self._children:
                self._start_service(service)

    def _process_events(self, timeout_s: float = math.inf) -> None:
        """Block up to `timeout_s` for a signal, wakeup, log line or due restart, and handle it."""
        children = list(self._children.values())
        start_delays_s = [child.start_at_s - time.monotonic() for child in children]
        wait_s = max(0.0, min([timeout_s, *start_delays_s]))
        children_by_fd = {child.log_pipe: child for child in children if child.log_pipe is not None}
        readable_fds, _, _ = select.select(
            [self._wakeup_fd, *self._parent_fds, *children_by_fd],
            [STDERR_FD] if self._relay.has_backlog else [],
            [],
            None if wait_s == math.inf else wait_s,
        )
        wakeup_bytes = os.read(self._wakeup_fd, 4096) if self._wakeup_fd in readable_fds else b""
        if set(wakeup_bytes) & set(STOP_SIGNALS) or set(readable_fds) & set(self._parent_fds):
            raise _StopRequested
        for log_fd in children_by_fd.keys() & set(readable_fds):
            children_by_fd[log_fd].read_log()
        for child in children:
            self._restart_if_exited(child)
        if wakeup_pipe.WAKEUP_BYTE in wakeup_bytes and self._role:
            self._reconcile_optional_services()
        self._relay.flush()

    def _restart_if_exited(self, child: ServiceProcess) -> None:
        now_s = time.monotonic()
        if now_s >= child.start_at_s:
            child.start(now_s)
        if (exit_code := child.reap()) is None:
            return
        if child.monitor and child.monitor.hang_detected:
            self._relay.log_warning("service.hung", name=child.service)
        has_startup_failed = not self._role and child.exit_count >= MAX_EXITS_BEFORE_READY
        if exit_code != EXIT_CONFIG_ERROR and not has_startup_failed:
            delay_s = child.schedule_restart(now_s)
            self._relay.log_warning(
                "service.restarting", name=child.service, status=exit_code, in_s=delay_s
            )
        elif child.service in CORE_SERVICES:
            reason = child.last_error or f"It ended with status {exit_code}."
            raise RefusedError(f"The {child.service} service cannot run. {reason}")
        else:
            self._relay.log_warning("service.left_out", name=child.service, reason=child.last_error)

    def _stop_service(self, child: ServiceProcess) -> None:
        if not (process := child.process):
            return
        process.terminate()
        process.send_signal(signal.SIGCONT)  # A stopped process cannot handle SIGTERM.
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        while child.reap() is None:
            if time.monotonic() > deadline_s:
                process.kill()
            child.read_log()
            time.sleep(_POLL_INTERVAL_S / 4)
