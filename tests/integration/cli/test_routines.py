import os
import re
import shlex
from datetime import datetime, timedelta

import pytest

from tests.support.machine import DAILY
from tests.support.programs import require_program

CONTROL_CHARACTER_TEXT = "ok\x1b[2K\u202egnp.exe"


def add_routine(rota, session, title="Digest", *options, when=DAILY, **cli_options):
    return rota.run_json("add", title, "-s", session, "--when", when, *options, **cli_options)


def test_add_prints_rule_times_cost_and_undo_token(rota, session):
    rota("session", "set", session, "--agent", "claude")
    output = rota("add", "Digest", "-s", session, "--when", "daily at 8", "--prompt", "Sum up.").out
    assert output.startswith('Added "Digest"')
    assert "08:00 (Europe/Prague)" in output
    assert "$1.00" in output

    rota("undo", re.search(r"rota undo (\w+)", output)[1])
    assert rota.run_json("list", "-s", session) == []


def test_unenforceable_cost_limit_advice_names_effective_limits(rota, session):
    options = "--prompt", "Look.", "--max-cost", "0.05"
    add_result = add_routine(rota, session, "Poll", *options, when="every 10m")
    assert re.search(r"144 runs a day.*cannot forecast.*after 24", add_result["cost"])
    assert re.search(
        "a cost limit does not bound it.*timeout and the daily cap on wakes do",
        add_result["advice"][0],
    )


def test_forecast_shows_run_count_cost_and_cap(rota, session):
    rota("session", "set", session, "--agent", "claude")
    add_result = add_routine(
        rota, session, "Poll", "--prompt", "Look.", "--max-cost", "0.05", when="every 10m"
    )
    assert re.search(r"144 runs a day.*\$7\.20.*after 24", add_result["cost"])


def test_add_and_list_json_contain_documented_fields(rota, session):
    add_result = add_routine(rota, session, "Digest", "--tz", "Asia/Kolkata", "--notify", "Hello")
    assert [time[10:] for time in add_result["next"]] == ["T08:00:00+05:30"] * 5
    assert add_result["undo"]
    (listing,) = rota.run_json("list", "-s", session)
    assert {key: listing[key] for key in ("id", "title", "session", "enabled", "next")} == {
        "id": add_result["id"],
        "title": "Digest",
        "session": f"laptop/{session}",
        "enabled": True,
        "next": add_result["next"],
    }


def test_list_prints_local_times_and_resolvable_ids(rota, session):
    add_routine(rota, session, "Digest", "--tz", "UTC", "--notify", "Hi", when="2090-01-10 08:00")
    heading, row = rota("list", "-s", session).out.splitlines()
    assert heading.split() == ["ID", "SESSION", "TITLE", "WHEN", "NEXT", "DOES"]
    assert "Tue 10 Jan 2090 09:00" in row
    assert rota.run_json("show", row.split()[0])["title"] == "Digest"


def test_add_stores_every_option_and_edit_preserves_other_fields(rota, session):
    options = "--check true --watch git --max-cost $0.25 --timeout 90s --missed all --max-late 1h "
    options += "--lock-group repo --report failure --fresh --model haiku --paused --description D "
    options += "--location L --duration 45m --remind 1h --remind 10m --prompt P --until 2090-01-01"
    routine = add_routine(rota, session, "Digest", *options.split())["id"]
    expected = {
        "checks": ["true", "git ls-remote --heads --tags -- origin"],
        "max_cost_usd": 0.25,
        "timeout_ms": 90_000,
        "missed": "all",
        "max_late_ms": 3_600_000,
        "lock_group": "repo",
        "report": "failure",
        "fresh": True,
        "model": "haiku",
        "enabled": False,
        "description": "D",
        "location": "L",
        "duration_ms": 2_700_000,
        "prompt": "P",
    }
    details = rota.run_json("show", routine)
    assert {key: details[key] for key in expected} == expected
    assert sorted(details["remind_min"]) == [10, 60]
    assert "2090" in details["when"]

    output = rota("edit", routine, "--title", "Summary", "--check", "").out
    assert re.search(r"title +- Digest\n +\+ Summary", output)
    details = rota.run_json("show", routine)
    assert {key: details[key] for key in expected} == expected | {"checks": []}


@pytest.mark.parametrize(
    ("options", "status", "expected_error"),
    [
        (["--when", "2020-01-01 08:00"], 1, "--when: "),
        (["--when", "daily at 8", "--tz", "Mars/Olympus"], 1, "--tz: "),
        (["--when", "daily at 8", "--prompt", "P", "--max-cost", "0.01"], 1, "--max-cost: "),
        (["--when", "daily at 8", "--attendee", "nobody"], 1, "--attendee: "),
        (["--when", "daily at 8", "--timeout", "soon"], 2, "'--timeout'"),
        (["--when", "daily at 8", "--prompt", "P", "--run", "true"], 2, "one action"),
        (["--when", "daily at 8", "--prompt", ""], 2, "--prompt: give its text"),
        ([], 2, "'--when'"),
    ],
    ids=["past", "zone", "cost", "attendee", "length", "two actions", "no text", "no when"],
)
def test_add_error_names_invalid_option(rota, session, options, status, expected_error):
    assert expected_error in rota("add", "Digest", "-s", session, *options, status=status).err
    assert rota.run_json("list", "-s", session, "--all") == []


def test_dry_run_saves_nothing(rota, session):
    output = rota(
        "add", "Tea", "-s", session, "--when", "in 1h", "--notify", "Tea", "--dry-run"
    ).out
    assert "+ Tea" in output
    assert "Nothing was saved." in output
    assert rota.run_json("list", "-s", session, "--all") == []


def test_batch_pause_resume_and_remove_are_atomic(rota, session):
    routine_ids = [
        add_routine(rota, session, title, "--notify", "Hi")["id"] for title in ("One", "Two")
    ]

    def list_states():
        return [item["state"] for item in rota.run_json("list", "-s", session, "--all")]

    assert len(rota.run_json("pause", *routine_ids)["results"]) == 2
    assert list_states() == ["paused", "paused"]
    rota("resume", routine_ids[0], "no such routine", status=1)
    assert list_states() == ["paused", "paused"]
    rota("resume", *routine_ids)
    assert list_states() == ["active", "active"]
    rota("rm", *routine_ids)
    assert list_states() == ["removed", "removed"]


def test_skip_and_move_change_single_occurrences(rota, session):
    add_result = add_routine(rota, session, "Digest", "--notify", "Hi")
    assert rota.run_json("skip", add_result["id"])["next"][:4] == add_result["next"][1:]

    new_time = datetime.fromisoformat(add_result["next"][2]) + timedelta(hours=2)
    move_result = rota.run_json(
        "move", add_result["id"], add_result["next"][2][:10], "--to", new_time.isoformat()
    )
    assert move_result["next"][:3] == [
        add_result["next"][1],
        new_time.isoformat(),
        add_result["next"][3],
    ]


def test_history_lists_authors_and_restore_reapplies_version(rota, session, session_env):
    routine = add_routine(rota, session, "Digest", "--prompt", "First")["id"]
    rota("edit", "Digest", "--prompt", "Second", env=session_env)
    rota("rm", "Digest", env=session_env)

    revisions = re.findall(r"^(\w{8})  .*  (\w+ by the \w+)$", rota("history", routine).out, re.M)
    assert [description for _, description in revisions] == [
        "added by the owner",
        "changed by the session",
        "removed by the session",
    ]
    rota("restore", routine, revisions[0][0])
    assert rota.run_json("show", routine)["prompt"] == "First"


def test_session_accesses_only_own_routines(rota, laptop, session, session_env):
    laptop.add_session("neighbour")
    other_routine_id = laptop.add_routine("neighbour", "Theirs", notify="Hi")
    rota("add", "Mine", "--when", "in 1h", "--notify", "Hi", env=session_env)

    assert [item["title"] for item in rota.run_json("list", env=session_env)] == ["Mine"]
    rota("rm", other_routine_id, status=1, env=session_env)
    rota("list", "-s", "neighbour", status=1, env=session_env)


def test_control_characters_in_session_text_are_escaped(rota, session, session_env):
    rota(
        "add",
        CONTROL_CHARACTER_TEXT,
        "--when",
        "in 1h",
        "--prompt",
        f"{CONTROL_CHARACTER_TEXT}\nId  forged",
        env=session_env,
    )
    routine = rota.run_json("list", "-s", session)[0]["id"]
    commands = [["list", "-s", session], ["inbox", "-s", session], ["show", routine]]
    for command in [*commands, ["history", routine], ["today", "--days", "2", "-s", session]]:
        output = rota(*command).out
        assert r"ok\x1b[2K\u202egnp.exe" in output
        assert "\nId  forged" not in output
        assert rota(*command, "--json").out.isascii()


def test_run_wakes_only_if_check_output_changed(rota, laptop, session):
    count_path = laptop.directory / "work" / session / "count"
    count_path.write_text("open=2\n")
    routine = add_routine(rota, session, "Issues", "--prompt", "Look.", "--check", "cat count")[
        "id"
    ]

    assert rota.run_json("run", routine)["woke"]
    assert ": unchanged" in rota("run", routine).out
    count_path.write_text("open=3\n")
    assert "  -open=2\n  +open=3" in rota("run", routine).out
    assert rota.run_json("run", routine, "--force")["woke"]

    runs = rota.run_json("runs", routine)
    assert [(item["outcome"], item["changed"], item["woke"], item["cost"]) for item in runs] == [
        ("ok", True, True, None),
        ("unchanged", False, False, 0),
        ("ok", True, True, None),
        ("ok", False, True, None),
    ]
    assert {item["routine"] for item in runs} == {routine}
    third_row = rota("runs", routine).out.splitlines()[3]
    assert "unknown" in third_row
    assert "+open=3" in rota("runs", "--run", third_row.split()[0]).out


def test_failed_run_is_reported_in_exit_code_health_and_log(rota, session):
    routine = add_routine(rota, session, "Backup", "--run", "echo no disk >&2; exit 7")["id"]
    assert "Healthy." in rota("health", "-s", session).out

    assert "no disk" in rota("run", routine, status=1).out
    assert re.search(r"Backup +failing", rota("health", "-s", session, status=1).out)
    assert rota.run_json("health", "-s", session, status=1)["healthy"] is False
    assert "Backup" in rota("log", "-s", session, "--errors").out
    assert rota.run_json("log", "-s", session, "--errors", "-n", "1")["error"] is True


def test_try_distinguishes_stable_from_unstable_check(rota, session):
    stable_id = add_routine(rota, session, "Steady", "--prompt", "P", "--check", "echo same")["id"]
    unstable_id = add_routine(rota, session, "Noisy", "--prompt", "P", "--check", "echo $$")["id"]
    failing_id = add_routine(rota, session, "Broken", "--prompt", "P", "--check", "exit 2")["id"]

    assert "Stable: " in rota("try", stable_id).out
    assert "Not stable: " in rota("try", unstable_id).out
    assert rota.run_json("try", failing_id, status=1)["problem"]
    assert rota.run_json("runs", "-s", session) == []


def test_inspect_reads_exported_log(rota, session, tmp_path):
    add_routine(rota, session, "Digest", "--notify", "Hi")
    log_path = tmp_path / "log.json"
    log_path.write_text(rota("export", "--session", session, "--format", "log").out)

    response = rota.run_json("inspect", log_path)
    assert [event["title"] for event in response["state"]["events"]] == ["Digest"]
    assert response["refused"] == []
    assert re.search(r"Access +closed", rota("inspect", log_path).out)


def test_add_selects_session_by_current_directory(rota, laptop, tmp_path, monkeypatch):
    for name, directory in ("outer", "."), ("inner", "a"), ("twin-1", "b"), ("twin-2", "b"):
        laptop.add_session(name, folder=tmp_path / directory)
    (tmp_path / "a" / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "a" / "deep")
    assert "in laptop/inner" in rota("add", "Here", "--when", "daily at 8").out
    assert "in laptop/outer" in rota("add", "There", "--when", "daily at 8", "-s", "outer").out
    for ambiguous_directory in tmp_path / "b", tmp_path.parent:
        monkeypatch.chdir(ambiguous_directory)
        assert "Say which session" in rota("add", "Where", "--when", "daily at 8", status=1).err


def test_gh_authentication_error_suggests_session_login(rota, laptop, tmp_path):
    require_program("gh")
    unauthenticated_command = (
        f"env -i PATH={shlex.quote(os.environ['PATH'])} HOME={tmp_path} gh pr list -R a/b"
    )
    laptop.add_session("no-gh-login")
    add_routine(rota, "no-gh-login", "PRs", "--check", unauthenticated_command, "--prompt", "Look.")
    assert (
        "rota session login SESSION --gh" in rota("try", "PRs", "-s", "no-gh-login", status=1).err
    )
