"""Real caged agents schedule their own routines, and wake only when check output changes."""

import pytest

from tests.support.git_repositories import create_commit
from tests.support.mock_anthropic import COST_PER_CALL, MockAnthropic, find_claude_program
from tests.support.mock_api import TextStep, ToolCallStep
from tests.support.mock_openai import MockOpenAI
from tests.support.programs import require_program

ROUTINE = {
    "action": "add",
    "title": "Review commits",
    "when": "every 6h",
    "prompt": "Review what is new.",
    "checks": ["git log --format=%s"],
}


def add_caged_session(machine, name, agent, command, secrets):
    require_program("bwrap")
    repository = machine.directory / name
    repository.mkdir()
    create_commit(repository, "Begin")
    secret_options = [argument for secret in secrets for argument in ("--secret", secret)]
    options = ["--dir", repository, "--agent", agent, "--agent-cmd", command, *secret_options]
    machine.run_cli("session", "add", name, *options, env=secrets)
    return repository


def test_claude_adds_routine_and_wakes_only_on_commit(shared_machine):
    machine = shared_machine
    with MockAnthropic() as api:
        repository = add_caged_session(
            machine, "repo", "claude", find_claude_program(), api.build_env()
        )

        api.queue_steps(ToolCallStep("mcp__rota__schedule", ROUTINE), TextStep("Scheduled."))
        assert "Scheduled." in machine.run_cli("say", "repo", "Keep an eye on the commits.").stdout
        [routine] = machine.run_json("list", "--session", "repo")
        assert routine["title"] == "Review commits"
        assert any("Review commits" in notice.text for notice in machine.list_notices("repo"))

        def run_routine():
            return machine.run_now(routine["id"]).run

        assert run_routine().woke  # The first run has nothing to compare with.
        request_count = len(api.requests)
        assert [run_routine().outcome, run_routine().outcome] == ["unchanged", "unchanged"]
        assert len(api.requests) == request_count

        create_commit(repository, "Teach the walrus to sing")
        api.queue_steps(
            ToolCallStep("Bash", {"command": "git log -1 --format=%s > seen"}),
            TextStep("Reviewed."),
        )
        second_run = run_routine()
        assert (second_run.outcome, second_run.changed, second_run.result) == (
            "ok",
            True,
            "Reviewed.",
        )
        assert "+Teach the walrus to sing" in api.get_request_text(request_count)
        assert "Keep an eye on the commits." in api.get_request_text(request_count)
        assert (repository / "seen").read_text() == "Teach the walrus to sing\n"
        assert run_routine().outcome == "unchanged"

        create_commit(repository, "Teach it to dance")
        assert run_routine().woke

    costs = [run["cost"] for run in machine.run_json("runs", routine["id"]) if run["woke"]]
    assert costs == pytest.approx([COST_PER_CALL, 2 * COST_PER_CALL, COST_PER_CALL])


def test_codex_adds_routine_and_reports_unknown_cost(shared_machine):
    machine = shared_machine
    with MockOpenAI() as api:
        add_caged_session(machine, "other", "codex", api.build_agent_command(), api.build_env())
        api.queue_steps(ToolCallStep("mcp__rota.schedule", ROUTINE), TextStep("Scheduled."))
        machine.run_cli("say", "other", "Keep an eye on the commits.")
        [routine] = machine.run_json("list", "--session", "other")
        machine.run_now(routine["id"])
    [run] = machine.run_json("runs", routine["id"])
    assert (run["outcome"], run["woke"], run["cost"]) == ("ok", True, None)
