"""Child processes on this machine, watched by the event loop.

Starting commands is the runner's hot path, so this does without asyncio's subprocess transports
and without a thread for each child: one vfork, plain pipes, and a descriptor that becomes
readable when the child exits.
"""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rota.host.process import reaper
from rota.host.process.base import Process, SpawnError
from rota.host.process.output_buffer import CHUNK_BYTES, OutputBuffer
from rota.host.process.tree_table import MARKER_VARIABLE

# How long a pipe may stay open after the command exits, before its descendants are killed.
PIPE_CLOSE_GRACE_S = 0.25
WATCH_RETRY_S = 0.25
# Linux lets a process grow a pipe to 1 MiB, so at most this many chunks are buffered at exit.
MAX_PIPE_CHUNKS = 1024 * 1024 // CHUNK_BYTES + 1

if sys.platform == "linux":

    def _open_exit_descriptor(pid: int) -> int | None:
        """Return a descriptor that becomes readable when `pid` exits, or None if it has exited."""
        if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
            return None
        try:
            return os.pidfd_open(pid)
        except (AttributeError, OSError):
            # Portable builds of Python, such as uv's, may lack it, and so do older kernels.
            read_fd, write_fd = os.pipe()
            threading.Thread(target=_close_on_exit, args=(pid, write_fd), daemon=True).start()
            return read_fd

    def _close_on_exit(pid: int, fd: int) -> None:
        try:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        finally:
            os.close(fd)

else:

    def _open_exit_descriptor(pid: int) -> int | None:
        exit_event = select.kevent(pid, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT)
        with contextlib.closing(select.kqueue()) as queue:
            try:
                queue.control([exit_event], 0)
            except ProcessLookupError:
                return None
            return os.dup(queue.fileno())


class _PipeReader:
    """Reads a child's output pipe into an `OutputBuffer`."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, fd: int, on_close: Callable[[], None]
    ) -> None:
        self.output = OutputBuffer(self._add_reader)
        self.is_open = True
        self._loop, self._fd, self._on_close = loop, fd, on_close
        os.set_blocking(fd, False)

    def drain(self, max_chunks: int = MAX_PIPE_CHUNKS) -> None:
        for _ in range(max_chunks):
            if not (self.is_open and self._read_chunk()):
                return

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self.output.feed_eof()
            self._on_close()

    def start_reading(self) -> None:
        self.drain(max_chunks=2)
        self._add_reader()

    def _add_reader(self) -> None:
        if self.is_open:
            self._loop.add_reader(self._fd, self._read_chunk)

    def _read_chunk(self) -> bool:
        try:
            chunk = os.read(self._fd, CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not chunk:
            self.close()
        elif not self.output.feed(chunk):
            self._loop.remove_reader(self._fd)
        return bool(chunk)


class LocalProcess(Process):
    """A child process in a new session, terminated when this process exits, even by SIGKILL."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path | None = None,
        *,
        is_wrapper: bool = False,
    ) -> None:
        """`is_wrapper` marks a sandbox, which gets no SIGTERM so that its command can clean up."""
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()
        self._kill_task: asyncio.Task[None] | None = None
        self._writable: asyncio.Future[None] | None = None
        marker = reaper.create_marker()
        self._popen, stdin, stdout, stderr = _spawn_process(
            argv, {**env, MARKER_VARIABLE: marker}, cwd
        )
        self._tree = reaper.register_tree(self._popen.pid, marker, is_wrapper=is_wrapper)
        self._stdin: int | None = stdin
        self._pipes = [
            _PipeReader(self._loop, fd, self._set_ended_if_done) for fd in (stdout, stderr)
        ]
        self.stdout, self.stderr = (pipe.output for pipe in self._pipes)
        self._loop.call_soon(self._watch_exit)

    async def write(self, data: bytes) -> None:
        remaining = memoryview(data)
        while remaining and self._stdin is not None:
            os.set_blocking(self._stdin, False)
            try:
                remaining = remaining[os.write(self._stdin, remaining) :]
            except BlockingIOError:
                self._writable = self._loop.create_future()
                self._loop.add_writer(self._stdin, self._wake_writer)
                await self._writable
            except BrokenPipeError:
                self._close_stdin()

    async def close_stdin(self) -> None:
        self._close_stdin()

    async def wait(self) -> int:
        await self._ended.wait()
        return_code = self._popen.wait()
        return return_code if return_code >= 0 else 128 - return_code

    async def kill(self) -> None:
        self._start_killing()
        if self._kill_task:
            await asyncio.shield(self._kill_task)

    def _watch_exit(self) -> None:
        """Read pending output and watch for exit. A child that has exited is reaped immediately."""
        for pipe in self._pipes:
            pipe.start_reading()
        try:
            exit_fd = _open_exit_descriptor(self._popen.pid)
        except OSError:  # Children that were started since have exhausted the descriptors.
            self._loop.call_later(WATCH_RETRY_S, self._watch_exit)
            return
        if exit_fd is None:
            self._reap(None)
        else:
            self._loop.add_reader(exit_fd, self._reap, exit_fd)

    def _start_killing(self) -> None:
        if not self._kill_task and not self._ended.is_set():
            self._kill_task = self._loop.create_task(self._kill_tree())

    async def _kill_tree(self) -> None:
        await reaper.terminate_tree(self._tree)
        self._close_pipes()

    def _close_pipes(self) -> None:
        for pipe in self._pipes:
            pipe.drain()
            pipe.close()

    def _reap(self, exit_fd: int | None) -> None:
        if exit_fd is not None:
            self._loop.remove_reader(exit_fd)
            os.close(exit_fd)
        if not self._kill_task:
            # Until the child is reaped, its pid cannot be reused by another process group.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        reaper.unregister_tree(self._tree)
        self._popen.wait()
        self._close_stdin()
        for pipe in self._pipes:
            pipe.drain()
        self._set_ended_if_done()
        if not self._ended.is_set():
            # A sandbox's processes are already exiting, and a process scan would only slow that.
            on_grace_timeout = self._close_pipes if self._tree.is_wrapper else self._start_killing
            self._loop.call_later(PIPE_CLOSE_GRACE_S, on_grace_timeout)

    def _set_ended_if_done(self) -> None:
        if self._popen.returncode is not None and not any(pipe.is_open for pipe in self._pipes):
            self._ended.set()

    def _wake_writer(self) -> None:
        if self._writable and self._stdin is not None:
            self._loop.remove_writer(self._stdin)
            if not self._writable.done():
                self._writable.set_result(None)
            self._writable = None

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            self._wake_writer()
            os.close(self._stdin)
            self._stdin = None


def _spawn_process(
    argv: Sequence[str], env: Mapping[str, str], cwd: Path | None
) -> tuple["subprocess.Popen[bytes]", int, int, int]:
    """Return the child and the parent's descriptors for its stdin, stdout and stderr."""
    fds: list[int] = []
    try:
        for _ in range(3):
            fds += os.pipe()
        popen = subprocess.Popen(
            argv,
            stdin=fds[0],
            stdout=fds[3],
            stderr=fds[5],
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        for fd in fds:
            os.close(fd)
        raise SpawnError(f"Could not start {argv[0]}: {error}") from error
    for fd in fds[0], fds[3], fds[5]:
        os.close(fd)
    return popen, fds[1], fds[2], fds[4]
