"""Worker brokering with a missing, duplicate or killed worker, and across toolgate restarts."""

import asyncio

import pytest

from rota.host.services import COMPOSE_VARIABLE
from rota_runner.cages import NoWorkerError, WorkerLostError, build_shell_argv
from tests.support.cages import build_unique_sleep_command, create_test_cage, find_processes
from tests.support.toolgate_harness import run_toolgate, run_worker
from tests.support.waiting import wait_until_async


@pytest.fixture
def cage(tmp_path):
    return create_test_cage(tmp_path, "worker")


@pytest.fixture
def harness(tmp_path):
    with run_toolgate(tmp_path / "state", "work", "other") as harness:
        yield harness


async def test_command_does_not_run_without_toolgate(cage):
    with pytest.raises(NoWorkerError, match="toolgate"):
        await cage.run(build_shell_argv("touch proof"), timeout_s=30)
    assert not (cage.spec.working_directory / "proof").exists()


@pytest.mark.long
async def test_unclaimed_command_expires_without_running_in_other_worker(harness, cage, tmp_path):
    other_cage = create_test_cage(tmp_path, "worker", session="other")
    with (
        run_worker(other_cage.spec),
        pytest.raises(NoWorkerError, match="No worker is attached to work"),
    ):
        await cage.run(build_shell_argv("touch proof"), timeout_s=30)
    with run_worker(cage.spec):
        await cage.run(["true"], timeout_s=30)
    assert list(tmp_path.rglob("proof")) == []


async def test_second_worker_attaches_after_first_exits(harness, cage):
    with (
        run_worker(cage.spec) as first_worker,
        run_worker(cage.spec, expected_output="already has a worker") as second_worker,
    ):
        assert (
            int((await cage.run(build_shell_argv("echo $PPID"), timeout_s=30)).stdout)
            == first_worker.pid
        )
        first_worker.terminate()
        assert first_worker.wait() == 0
        assert (
            int((await cage.run(build_shell_argv("echo $PPID"), timeout_s=30)).stdout)
            == second_worker.pid
        )


async def test_killed_worker_raises_worker_lost_and_terminates_command(harness, cage):
    sleep_command = build_unique_sleep_command()
    with run_worker(cage.spec) as process:
        run = asyncio.create_task(cage.run(build_shell_argv(sleep_command), timeout_s=300))
        await wait_until_async(lambda: find_processes(sleep_command))
        process.kill()
        with pytest.raises(WorkerLostError):
            await run
    await wait_until_async(lambda: not find_processes(sleep_command))


async def test_toolgate_crash_terminates_commands_and_worker_reconnects(harness, cage):
    sleep_command = build_unique_sleep_command()
    with run_worker(cage.spec):
        run = asyncio.create_task(cage.run(build_shell_argv(sleep_command), timeout_s=300))
        await wait_until_async(lambda: find_processes(sleep_command))
        harness.process.kill()
        harness.process.wait()
        with pytest.raises(WorkerLostError):
            await run
        await wait_until_async(lambda: not find_processes(sleep_command))
        harness.start()
        assert (await cage.run(build_shell_argv("echo back"), timeout_s=30)).stdout == b"back\n"


async def test_toolgate_under_compose_drains_commands_before_exit(cage, tmp_path, monkeypatch):
    monkeypatch.setenv(COMPOSE_VARIABLE, "1")
    with run_toolgate(tmp_path / "state", "work") as harness, run_worker(cage.spec):
        process = await cage.spawn(build_shell_argv("cat"))
        harness.process.terminate()
        assert (
            await cage.run(build_shell_argv("sleep 1.5; echo on"), timeout_s=30)
        ).stdout == b"on\n"
        await process.close_stdin()
        assert await process.wait() == 0
        await wait_until_async(lambda: harness.process.poll() == 0)


async def test_runner_disconnect_terminates_command(harness, cage):
    sleep_command = build_unique_sleep_command()
    with run_worker(cage.spec):
        process = await cage.spawn(build_shell_argv(sleep_command))
        await wait_until_async(lambda: find_processes(sleep_command))
        process._call.cancel()
        await wait_until_async(lambda: not find_processes(sleep_command))
