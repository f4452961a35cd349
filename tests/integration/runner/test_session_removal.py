"""Removal of a session while one of its runs is active."""

from tests.support.runner_fakes import FakeCommand


def test_a_caller_that_awaits_a_run_receives_its_outcome_after_the_removal(harness):
    harness.commands["backup"] = FakeCommand(duration_s=60)
    routine_id = harness.add_routine("daily at 08:00", run="backup")
    runner = harness.recovery.runner
    harness.loop.call_later(5, lambda: harness.loop.create_task(runner.remove_session("main")))

    assert harness.run_now(routine_id).outcome == "interrupted"
