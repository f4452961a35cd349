"""The job card trigger under a virtual clock, and its reader on a real git repository."""

import subprocess

import pytest

from rota.host.paths import Home
from rota_runner.agents import Failure, FailureKind, TurnResult
from rota_runner.app.session_factory import build_cage_and_agent
from rota_runner.store.setups import SessionSetup
from rota_runner.triggers.job_cards import trigger
from rota_runner.triggers.job_cards.reader import JobCardReader
from rota_runner.triggers.job_cards.rules import JobCard
from tests.support.programs import require_program
from tests.support.runner_harness import format_times


@pytest.fixture
def cards(harness, monkeypatch):
    """The mutable contents of the jobs directory of the session "clerk"."""
    cards = {}

    async def read_cards(*_):
        return dict(cards)

    monkeypatch.setattr(JobCardReader, "read", read_cards)
    harness.add_session("clerk", jobs_directory="jobs")
    harness.set_policy("clerk", max_wakes=100)
    return cards


def list_event_names(harness):
    return [record.event for record in harness.call_live("log", session="clerk", limit=999).records]


def test_job_backs_off_and_stalls_after_seven_days(harness, cards, monkeypatch):
    monkeypatch.setattr(trigger, "INTERVAL_S", 600)
    cards["a.job.card"] = JobCard("1", is_committed=True, should_wake=True)
    harness.advance("9d")
    daily_times = [f"{day} 14:01" for day in range(11, 18)]
    assert format_times(harness.wakes, time_format="%d %H:%M") == [
        "11 07:01",
        "11 08:01",
        *daily_times,
    ]
    assert "- jobs/a.job.card" in harness.wakes[0].turn.prompt
    assert "a.job.card" in harness.call_live("status", session="clerk").sessions[0].defects[0]
    assert harness.list_notice_kinds() == ["stalled"]
    cards.clear()
    harness.advance("1h")
    assert not harness.call_live("status", session="clerk").sessions[0].defects


def test_only_committed_normal_priority_card_wakes_and_prompt_lists_low_priority(harness, cards):
    cards["draft.job.card"] = JobCard("1", is_committed=False, should_wake=False)
    cards["low.job.card"] = JobCard("2", is_committed=True, should_wake=False)
    harness.advance("1h")
    assert harness.wakes == []
    cards["z.job.card"] = JobCard("3", is_committed=True, should_wake=True)
    harness.advance("5m")
    [wake] = harness.wakes
    assert "- jobs/z.job.card\n- jobs/low.job.card\n\n" in wake.turn.prompt


def test_card_edit_makes_job_due_up_to_daily_limit(harness, cards):
    for edit_index in range(30):
        cards["a.job.card"] = JobCard(str(edit_index), is_committed=True, should_wake=True)
        harness.advance("2m")
    assert (len(harness.wakes), list_event_names(harness).count("job.daily_bound")) == (24, 1)


def test_attempt_without_model_call_is_not_counted(harness, cards):
    harness.turn_result = TurnResult(
        failure=Failure(FailureKind.QUOTA, "Out.", harness.parse_time_ms("07:30"))
    )
    cards["a.job.card"] = JobCard("1", is_committed=True, should_wake=True)
    harness.advance_to("07:20")
    harness.turn_result = TurnResult("Done.")
    harness.advance_to("08:00")
    assert format_times(harness.wakes) == ["07:01", "07:30"]
    assert list_event_names(harness).count("job.refunded") == 1


def test_attempt_is_counted_before_wake_starts(harness, cards):
    harness.turn_duration_s = 300
    cards["a.job.card"] = JobCard("1", is_committed=True, should_wake=True)
    harness.advance_to("07:02")
    harness.crash()
    harness.start()
    harness.advance_to("07:59")
    assert (len(harness.wakes), harness.list_outcomes("jobs")) == (1, ["interrupted"])


@pytest.mark.parametrize("content", ["{", "[]", '{"day": "", "runs_today": "2", "jobs": {}}'])
def test_unreadable_state_file_stops_job_check_until_deleted(harness, cards, content):
    state_path = harness.state_directory / "jobs" / "clerk.json"
    state_path.parent.mkdir()
    state_path.write_text(content)
    cards["a.job.card"] = JobCard("1", is_committed=True, should_wake=True)
    harness.advance("10m")
    assert harness.wakes == []
    assert str(state_path) in harness.call_live("status", session="clerk").sessions[0].defects[0]
    state_path.unlink()
    harness.advance("2m")
    assert len(harness.wakes) == 1


async def test_reader_reads_cards_from_git_repository(tmp_path):
    git, directory = require_program("git"), tmp_path / "repository"
    setup = SessionSetup(
        name="clerk",
        working_directory=str(directory),
        agent="command",
        agent_command="cat",
        cage="none",
    )
    (directory / "jobs" / "sub").mkdir(parents=True)
    cage, _ = build_cage_and_agent(Home(tmp_path / "home"), setup)
    assert (
        await JobCardReader().read(cage, "absent") == await JobCardReader().read(cage, "jobs") == {}
    )

    for name, front_matter in {
        "sub/odd name": "description: priority: low",
        "low": "priority: 'low'",
        "mail": "connector: gmail",
        "edited": "",
    }.items():
        (directory / "jobs" / f"{name}.job.card").write_text(
            f"---\n{front_matter}\n---\npriority: low\n"
        )
    identity_options = "-c", "user.name=Test", "-c", "user.email=test@example.org"
    for arguments in ["init"], ["add", "."], [*identity_options, "commit", "-m", "Jobs"]:
        subprocess.run([git, *arguments], cwd=directory, check=True, capture_output=True)
    for name in "edited", "untracked":
        (directory / "jobs" / f"{name}.job.card").write_text("---\n---\n")

    cards = await JobCardReader().read(cage, "jobs")
    assert {name[:-9]: (card.is_committed, card.should_wake) for name, card in cards.items()} == {
        "sub/odd name": (True, True),
        "low": (True, False),
        "mail": (True, False),
        "edited": (False, False),
        "untracked": (False, False),
    }
