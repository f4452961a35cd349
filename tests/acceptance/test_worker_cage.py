"""Sessions with the cage `worker`, whose commands run in a `rota cage` process."""

from tests.support.cage_workers import run_cage_worker
from tests.support.waiting import wait_until


def test_worker_runs_agent_checks_and_commands_across_restart(shared_machine, tmp_path):
    machine, worker_directory = shared_machine, tmp_path / "box"
    agent = (
        "rota add Copy --when 'every 6h' --check 'cat note' --run 'echo $TOKEN $(cat note) >>log'"
    )
    directory = machine.add_session(
        "boxed", cage="worker", agent="command", agent_command=agent, secrets={"TOKEN": "t"}
    )
    with run_cage_worker(machine, "boxed", worker_directory):
        (worker_directory / "note").write_text("one")
        machine.run_cli("say", "boxed", "Copy the note when it changes.")
        assert [machine.run_now("Copy").run.outcome for _ in range(2)] == ["ok", "unchanged"]
        machine.restart()
        (worker_directory / "note").write_text("two")
        machine.run_now("Copy")
        wait_until(lambda: (worker_directory / "log").read_text() == "t one\nt two\n")
    assert list(directory.iterdir()) == []


def test_run_without_worker_is_deferred_without_fallback(shared_machine, tmp_path):
    machine, worker_directory = shared_machine, tmp_path / "box"
    directory = machine.add_session("absent", cage="worker")
    routine = machine.add_routine("absent", "Touch", run="touch proof")
    run = machine.run_now(routine).run
    assert run.outcome == "deferred"
    assert "rota cage" in run.reason
    assert not (directory / "proof").exists()
    with run_cage_worker(machine, "absent", worker_directory):
        machine.run_now(routine)
        wait_until((worker_directory / "proof").exists)


def test_worker_attached_to_uncaged_session_receives_no_jobs(shared_machine, tmp_path):
    machine, worker_directory = shared_machine, tmp_path / "box"
    directory = machine.add_session("plain", agent="command", agent_command="touch proof; echo ok")
    with run_cage_worker(machine, "plain", worker_directory):
        machine.run_cli("say", "plain", "Hello")
    assert (directory / "proof").exists()
    assert list(worker_directory.iterdir()) == []
