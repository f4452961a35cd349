"""Tests `rota import`, `rota export` and `rota when` against the real services."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from rota.formats.detection import MAX_FILE_BYTES
from tests.support.imports import SAMPLES, build_icalendar
from tests.support.machine import ROTA
from tests.support.waiting import wait_until


def list_routines_by_title(machine, session):
    return {row["title"]: row for row in machine.run_json("list", "--all", "--session", session)}


def test_dry_run_works_without_services(new_machine):
    machine = new_machine()
    files = SAMPLES / "openclaw.json", SAMPLES / "schedules"
    response = machine.run_json("import", *files, "--dry-run", "--map", "shop=a", "--map", "shpo=b")
    assert [text for text in response["advice"] if "--map" in text] == [
        "No job is of the agent 'shpo', so its --map did nothing."
    ]
    order_routine = next(row for row in response["routines"] if row["title"] == "Order frames")
    assert (order_routine["enabled"], order_routine["next"]) == (
        True,
        ["2077-04-01T11:30:00+02:00"],
    )
    assert len(response["routines"]) == 7
    assert any("trigger" in text for text in response["dropped"])
    assert machine.run_json("when", "daily 02:20", "--after", "2027-03-27 12:00", "-n", 2)[
        "next"
    ] == [
        "2027-03-28T03:20:00+02:00",
        "2027-03-29T02:20:00+02:00",
    ]
    assert "Europe/Prague" in machine.run_cli("when", "9am", "--tz", "prague", status=1).stderr


def test_oversized_file_is_rejected_before_reading(new_machine, tmp_path):
    with (tmp_path / "big.ics").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    result = new_machine().run_cli("import", tmp_path / "big.ics", "--dry-run", status=1)
    assert "32 MiB" in result.stderr


def test_import_shows_progress_on_terminal(new_machine):
    master_fd, slave_fd = pty.openpty()
    command = [ROTA, "import", SAMPLES / "choir.ics", "--dry-run"]
    env = new_machine().env | {"TERM": "xterm"}
    output = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=slave_fd, env=env) as process:
        os.close(slave_fd)
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(master_fd, 65_536):
                output += chunk
    os.close(master_fd)
    assert process.returncode == 0
    assert b"Read 2 of 2" in output


def test_import_maps_agents_to_sessions_and_is_idempotent(shared_machine):
    machine = shared_machine
    machine.add_session("bees")
    machine.add_session("store")
    command = "import", SAMPLES / "openclaw.json", "--map", "shop=store"
    assert "Would import 4 routines" in machine.run_cli(*command, "--dry-run").stdout
    assert list_routines_by_title(machine, "bees") == {}
    output = machine.run_cli(*command).stdout
    assert "Imported 4 routines" in output and "openclaw cron disable a1" in output
    assert {
        title: row["enabled"] for title, row in list_routines_by_title(machine, "bees").items()
    } == {
        "Přehled úlů": True,
        "Swarm alarm": False,
    }
    log = machine.run_cli("export", "--session", "store", "--format", "log").stdout
    assert [row["new"] for row in machine.run_json(*command)["routines"]] == [False] * 4
    assert machine.run_cli("export", "--session", "store", "--format", "log").stdout == log
    assert machine.list_runs(session="bees") == []


def test_failed_import_writes_nothing(shared_machine):
    shared_machine.add_session("ops")
    crontab = "0 9 * * * echo good\n61 9 * * * echo bad\n"
    result = shared_machine.run_cli("import", "--session", "ops", stdin=crontab, status=1)
    assert "line 2" in result.stderr and "Bad minute" in result.stderr
    assert list_routines_by_title(shared_machine, "ops") == {}
    shared_machine.run_cli("import", "--session", "ops", "--skip-bad", stdin=crontab)
    # The command came from a file, so without a cage it awaits the owner's approval.
    assert not shared_machine.run_json("show", "echo good")["commands_approved"]


def test_import_warns_about_jobs_exceeding_caps(shared_machine):
    shared_machine.add_session("busy")
    jobs = json.dumps([{"name": "poll", "schedule": "*/10 3 1 1 *", "message": "Go."}])
    shared_machine.run_cli("session", "set", "busy", "--max-wakes", 2)
    response = shared_machine.run_json("import", "--session", "busy", stdin=jobs)
    assert any("cap" in text for text in response["advice"])


@pytest.mark.long
def test_monitor_script_becomes_check_and_reimport_preserves_edit(shared_machine, tmp_path):
    machine = shared_machine
    machine.add_session("boat")
    for directory in "cron", "scripts":
        (tmp_path / directory).mkdir()
    (tmp_path / "scripts" / "tide.sh").write_text("echo high")
    job = {"id": "0a", "name": "tide", "prompt": "Look.", "monitor_script": "tide.sh"}
    file = tmp_path / "cron" / "jobs.json"
    file.write_text(json.dumps([job | {"schedule": {"kind": "interval", "minutes": 600}}]))
    output = machine.run_cli("import", file, "--session", "boat").stdout
    machine.run_cli("approve", re.search(r"rota approve (\w+)", output)[1], "--yes")
    assert [machine.run_now("tide").run.outcome for _ in range(2)] == ["ok", "unchanged"]
    machine.run_cli("edit", "tide", "--prompt", "Look again.")
    assert not machine.run_json("import", file, "--session", "boat")["routines"][0]["new"]
    assert machine.run_json("show", "tide")["prompt"] == "Look again."


@pytest.mark.long
def test_import_with_attendees_requires_owner_approval(shared_machine):
    shared_machine.add_session("choir")
    response = shared_machine.run_json("import", SAMPLES / "choir.ics", "--session", "choir")
    assert list_routines_by_title(shared_machine, "choir") == {}
    shared_machine.run_cli("approve", response["request"], "--yes")
    assert list_routines_by_title(shared_machine, "choir").keys() == {
        "Zkouška, sál 2",
        "Dress rehearsal",
        "Tour",
    }


def test_export_round_trips_and_actions_require_confirmation(shared_machine, tmp_path):
    machine = shared_machine
    machine.add_session("old")
    machine.add_session("new")
    original = machine.add_routine(
        "old", "digest", "weekdays at 8 and 17", prompt="Sum up.", checks=["ls"]
    )
    file = tmp_path / "old.ics"
    machine.run_cli("export", "--session", "old", "-o", file)

    (reimported,) = machine.run_json("import", file, "--session", "old", "--yes")["routines"]
    assert (reimported["id"], reimported["new"]) == (original, False)

    (copy,) = machine.run_json("import", file, "--session", "new")["routines"]
    machine.run_cli("import", file, "--yes", inside="new")  # --yes is ignored inside a session
    assert machine.run_json("show", copy["id"])["prompt"] == ""
    machine.run_cli("import", file, "--session", "new", "--yes")
    before, after = machine.run_json("show", original), machine.run_json("show", copy["id"])
    assert all(before[key] == after[key] for key in ("title", "prompt", "checks", "when", "next"))

    (tmp_path / "log.json").write_text(
        machine.run_cli("export", "-s", "new", "--format", "log").stdout
    )
    inspected = machine.run_json("inspect", tmp_path / "log.json")
    assert inspected["refused"] == []
    assert [event["title"] for event in inspected["state"]["events"]] == ["digest"]


def test_confirmed_reimport_adds_checks_and_brief(shared_machine):
    shared_machine.add_session("disk")
    text = build_icalendar(
        "SUMMARY:disk\nDTSTART:20770313T080000\n"
        "X-ROTA-NOTIFY:Full.\nX-ROTA-CHECKS:df\nX-ROTA-BRIEF:TRUE"
    )
    shared_machine.run_cli("import", "--session", "disk", stdin=text)
    shared_machine.run_cli("import", "--session", "disk", "--yes", stdin=text)
    routine = list_routines_by_title(shared_machine, "disk")["disk"]
    assert (routine["notify"], routine["checks"], routine["brief"]) == ("Full.", ["df"], True)


@pytest.mark.long
def test_import_does_not_run_past_occurrences(shared_machine):
    shared_machine.add_session("late")
    past_event = "SUMMARY:old\nDTSTART:20200101T000000\nRRULE:FREQ=YEARLY\n"
    past_event += "X-ROTA-NOTIFY:hi\nX-ROTA-MISSED:all"
    shared_machine.run_cli("import", "--session", "late", stdin=build_icalendar(past_event))
    marker = shared_machine.add_routine("late", "marker", "in 1s", notify="now")
    wait_until(lambda: shared_machine.list_runs(marker), "the marker to run")
    assert [run.routine for run in shared_machine.list_runs(session="late")] == [marker]
