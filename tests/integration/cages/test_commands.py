"""The process contract that every kind of cage implements."""

import asyncio
import hashlib
import os
import sys

import psutil
import pytest

from rota.host.process.output_buffer import MAX_UNREAD_BYTES, OutputBuffer
from rota_runner.cages import SpawnError, build_shell_argv, create_cage
from tests.support.cages import build_unique_sleep_command, create_test_cage, find_processes
from tests.support.programs import require_program
from tests.support.toolgate_harness import run_toolgate, run_worker
from tests.support.waiting import wait_until_async


@pytest.fixture(scope="module")
def worker_spec(tmp_path_factory):
    root = tmp_path_factory.mktemp("worker")
    cage = create_test_cage(root, "worker", secrets={"TOKEN": "hunter2"})
    with run_toolgate(root / "state", "work"), run_worker(cage.spec):
        yield cage.spec


@pytest.fixture(params=["none", "bwrap", "worker"])
def cage(request, tmp_path):
    if request.param == "worker":
        return create_cage(request.getfixturevalue("worker_spec"))
    return create_test_cage(tmp_path, request.param, secrets={"TOKEN": "hunter2"})


def build_detaching_script(command):
    """Return a script that starts `command` five times, each evading termination."""
    require_program("setsid")
    detach_commands = [
        f"(setsid {command} &)",
        f"(env -i {command} &)",
        f"(trap '' TERM; {command}) &\n:",
    ]
    return f"{'; '.join(detach_commands)}; setsid env -i {command} & trap '' TERM; {command}"


async def test_command_runs_in_working_directory_with_session_environment(cage):
    script = 'cat; echo "$PWD $ROTA_SESSION $TOKEN $EXTRA"; echo oh >&2; exit 3'
    completed = await cage.run(
        build_shell_argv(script), stdin=b"in\n", env={"EXTRA": "x"}, timeout_s=30
    )
    assert (
        completed.stdout.decode() == f"in\n{cage.spec.working_directory} work [redacted TOKEN] x\n"
    )
    assert (completed.exit_code, completed.stderr, completed.timed_out) == (3, b"oh\n", False)


async def test_running_process_streams_stdin_and_stdout(cage):
    async with await cage.spawn(["cat"]) as process:
        for chunk in b"one", b"two":
            await process.write(chunk)
            assert await process.stdout.read() == chunk
        await process.close_stdin()
        assert await process.wait() == 0


async def test_large_input_and_output_do_not_deadlock(cage):
    data = os.urandom(3_000_000)
    completed = await cage.run(["cat"], stdin=data, timeout_s=60, max_stdout_bytes=len(data))
    assert (completed.stdout == data, completed.dropped_bytes) == (True, 0)


async def test_unread_stdin_does_not_block_exit_or_timeout(cage):
    assert (await cage.run(["true"], stdin=bytes(2_000_000), timeout_s=30)).exit_code == 0
    assert (await cage.run(["sleep", "300"], stdin=bytes(2_000_000), timeout_s=0.2)).timed_out


async def test_truncated_output_reports_dropped_size_and_digest(cage):
    script = "head -c 500000 /dev/zero; head -c 99999 /dev/zero >&2; echo why >&2"
    completed = await cage.run(build_shell_argv(script), timeout_s=30, max_stdout_bytes=1000)
    assert (len(completed.stdout), completed.dropped_bytes) == (1000, 499_000)
    assert completed.dropped_digest == hashlib.sha256(bytes(499_000)).hexdigest()
    assert (len(completed.stderr), completed.stderr[-4:]) == (16 * 1024, b"why\n")


async def test_unread_output_applies_backpressure_and_allows_kill(cage):
    async with await cage.spawn(["yes"]) as process:
        await wait_until_async(lambda: len(process.stdout.captured_bytes) > MAX_UNREAD_BYTES)
        await cage.run(["true"], timeout_s=30)
        assert len(process.stdout.captured_bytes) < 2 * MAX_UNREAD_BYTES
    assert await process.wait() > 128


async def test_kill_terminates_process_tree(cage):
    command = build_unique_sleep_command()
    async with await cage.spawn(build_shell_argv(build_detaching_script(command))):
        await wait_until_async(lambda: len(find_processes(command)) == 5)
    assert find_processes(command) == []


async def test_kill_lets_sigterm_handler_run(cage):
    script = "trap 'touch cleared; exit' TERM; echo ready; sleep 300 & wait"
    async with await cage.spawn(build_shell_argv(script)) as process:
        await process.stdout.read()
    assert (cage.spec.working_directory / "cleared").exists()


async def test_cancelling_run_kills_process(cage):
    command = build_unique_sleep_command()
    run = asyncio.create_task(cage.run(build_shell_argv(command), timeout_s=300))
    await wait_until_async(lambda: find_processes(command))
    run.cancel()
    await asyncio.wait([run])
    if cage.spec.kind == "worker":  # Before `started`, cancellation only closes the call.
        await wait_until_async(lambda: not find_processes(command))
    assert find_processes(command) == []


async def test_command_exit_terminates_background_processes(cage):
    command = build_unique_sleep_command()
    script = f"{command} >/dev/null 2>&1 & {require_program('setsid')} {command} & "
    script += "sleep 0.1; echo done"
    completed = await cage.run(build_shell_argv(script), timeout_s=60)
    assert (completed.exit_code, completed.stdout, completed.timed_out) == (0, b"done\n", False)
    await wait_until_async(lambda: not find_processes(command))


async def test_concurrent_commands_have_separate_output_and_leak_no_descriptors(cage):
    await cage.run(["true"], timeout_s=30)
    descriptor_count = psutil.Process().num_fds()
    runs = [cage.run(build_shell_argv(f"echo {index}"), timeout_s=60) for index in range(150)]
    assert [int(completed.stdout) for completed in await asyncio.gather(*runs)] == list(range(150))
    await wait_until_async(lambda: psutil.Process().num_fds() <= descriptor_count)


async def test_missing_program_error_includes_name(cage):
    try:
        error_message = (await cage.run(["no-such-program"], timeout_s=30)).stderr.decode()
    except SpawnError as error:
        error_message = str(error)
    assert "no-such-program" in error_message


async def test_command_runs_without_pidfd_support(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    completed = await create_test_cage(tmp_path, "none").run(
        build_shell_argv("echo hi; exit 4"), timeout_s=30
    )
    assert (completed.exit_code, completed.stdout) == (4, b"hi\n")


PARENT_SCRIPT = """
import asyncio, pathlib, sys
from rota_runner.cages import build_shell_argv
from tests.support.cages import create_test_cage
cage = create_test_cage(pathlib.Path(sys.argv[1]), sys.argv[2])
asyncio.run(cage.run(build_shell_argv(sys.argv[3]), timeout_s=300))
"""


@pytest.mark.parametrize("kind", ["none", "bwrap"])
async def test_sigkill_of_parent_terminates_process_tree(tmp_path, kind, pytestconfig):
    create_test_cage(tmp_path, kind)
    command = build_unique_sleep_command()
    argv = [
        sys.executable,
        "-c",
        PARENT_SCRIPT,
        tmp_path,
        kind,
        build_detaching_script(command),
    ]
    with psutil.Popen(argv, cwd=pytestconfig.rootpath) as parent:
        try:
            await wait_until_async(lambda: len(find_processes(command)) == 5)
        finally:
            parent.kill()
    await wait_until_async(lambda: not find_processes(command))


async def test_read_lines_skips_oversized_line():
    output = OutputBuffer(lambda: None)
    output.feed(b"one\n" + b"x" * 200_000 + b"\ntwo\nthree")
    output.feed_eof()
    assert [line async for line in output.read_lines(100)] == [b"one", b"two", b"three"]
