"""Tests the output of imported jobs and repeated imports, against the real services."""

import json
import re
import uuid

import pytest

from rota.v1.schedule_pb2 import ApplyRequest, Change, Draft, ListRoutinesRequest, Skip
from tests.support.conformance_data import get_shared_data_path
from tests.support.imports import build_icalendar, get_single_routine, import_content
from tests.support.machine import Machine
from tests.support.servers import NotificationRecorder
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("reimport")) as machine:
        yield machine


class Importer:
    """One source file and the session that it is imported into."""

    def __init__(self, machine, path):
        self.machine, self.path, self.session = machine, path, f"s{uuid.uuid4().hex[:8]}"
        machine.add_session(self.session)

    def run_import(self, content, *options):
        self.path.write_text(content if isinstance(content, str) else json.dumps(content))
        return self.machine.run_cli("import", self.path, "--session", self.session, *options).stdout

    def import_rows(self, content, *options):
        return json.loads(self.run_import(content, "--json", *options))["routines"]

    def import_states(self, content, *options):
        return [row["state"] for row in self.import_rows(content, *options)]

    def list_routines(self):
        response = self.machine.schedule.ListRoutines(ListRoutinesRequest(session=self.session))
        return [listing.standing.newest.routine for listing in response.routines]

    def get_routine(self):
        (routine,) = self.list_routines()
        return routine

    def edit_routine(self, **fields):
        self.apply_change(routine=self.get_routine().id, put=Draft(**fields))

    def apply_change(self, **fields):
        self.machine.schedule.Apply(ApplyRequest(changes=[Change(session=self.session, **fields)]))

    def approve_and_run(self, content):
        for request_id in re.findall(r"rota approve (\w+)", self.run_import(content)):
            self.machine.run_cli("approve", request_id, "--yes")
        return [self.machine.run_now(routine.id).run.outcome for routine in self.list_routines()]


@pytest.fixture
def importer(machine, tmp_path):
    (tmp_path / "cron").mkdir()
    return Importer(machine, tmp_path / "cron" / "jobs")


@pytest.fixture(scope="module")
def receiver(machine):
    with NotificationRecorder() as receiver:
        machine.run_cli("notify", "add", stdin=f"{receiver.url}\n")
        yield receiver


def build_hermes_job(**fields):
    schedule = {"kind": "interval", "minutes": 600}
    return [{"id": "0a", "name": "Notes", "prompt": "One.", "schedule": schedule, **fields}]


def build_event(start="20770301T090000", extra=""):
    return build_icalendar(f"UID:a\nSUMMARY:Visit\nDTSTART:{start}\n{extra}")


def test_cron_output_is_sent_unless_mailto_is_empty(importer, receiver):
    crontab = get_shared_data_path("inputs/output.crontab").read_text() + (
        "# Stderr\n0 8 1 1 * echo on-stderr >&2\n"
        "# Failure\n0 8 1 1 * echo on-failure; exit 1\n"
        '# Empty\n0 8 1 1 * true\nMAILTO=""\n# Muted\n0 0 * * * echo muted\n'
    )
    assert sorted(importer.approve_and_run(crontab)) == ["failed", "ok", "ok", "ok", "ok"]
    for text in "disk is 95 per cent full", "on-stderr", "on-failure":
        wait_until(
            lambda text=text: any(text in message["message"] for message in receiver.messages), text
        )
    assert receiver.find_messages("Muted") + receiver.find_messages("Empty") == []


def test_hermes_watchdog_output_is_sent_unless_suppressed(importer, receiver, tmp_path):
    (scripts := tmp_path / "scripts").mkdir()
    (scripts / "disk.sh").write_text("cat alarm.txt; echo noise >&2")
    (scripts / "alarm.txt").write_text('checked\n{"wakeAgent": false}\n')
    jobs = get_shared_data_path("inputs/hermes-watchdog.json").read_text()
    assert importer.approve_and_run(jobs) == ["ok"]
    (scripts / "alarm.txt").write_text("Disk at 97")
    importer.machine.run_now(importer.get_routine().id)
    wait_until(lambda: receiver.find_messages("Disk at 97"), "the script's output")
    assert [notification["message"] for notification in receiver.find_messages("Disk alarm")] == [
        "Disk at 97"
    ]


def test_rota_list_output_is_rejected_with_hint(importer):
    importer.run_import(build_hermes_job())
    list_output = importer.machine.run_cli("list", "--json").stdout
    result = importer.machine.run_cli("import", "--dry-run", stdin=list_output, status=1)
    assert "rota export" in result.stderr


def test_changed_prompt_is_updated_and_other_edits_are_kept(importer):
    importer.run_import(build_hermes_job())
    importer.edit_routine(model="haiku")
    assert importer.import_states(build_hermes_job(prompt="Two."), "--dry-run") == ["updated"]
    assert importer.get_routine().prompt == "One."
    for prompt in "Two.", "Three.":
        output = importer.run_import(build_hermes_job(prompt=prompt))
        assert f"now: {prompt}" in output and "also edited in Rota" in output
        assert (importer.get_routine().prompt, importer.get_routine().model) == (prompt, "haiku")


def test_conflict_is_reported_until_resolved(importer):
    importer.run_import(build_hermes_job())
    importer.edit_routine(prompt="Mine.")
    output = importer.run_import(build_hermes_job(prompt="Two.", name="Renamed"))
    assert "Conflicts" in output and "in Rota: Mine." in output and "source:  Two." in output
    assert (importer.get_routine().title, importer.get_routine().prompt) == ("Renamed", "Mine.")
    assert importer.import_states(build_hermes_job(prompt="Two.")) == ["conflict"]
    importer.run_import(build_hermes_job(prompt="Two."), "--prefer", "rota")
    assert importer.import_states(build_hermes_job(prompt="Two.")) == ["unchanged"]
    importer.run_import(build_hermes_job(prompt="Three."), "--prefer", "source")
    assert importer.get_routine().prompt == "Three."


def test_change_at_end_of_long_prompt_is_shown(importer):
    importer.run_import(build_hermes_job(prompt="Read. " * 200 + "One."))
    assert "Two." in importer.run_import(build_hermes_job(prompt="Read. " * 200 + "Two."))


def test_source_progress_and_pause_do_not_update_routine(importer):
    importer.run_import(build_hermes_job(repeat={"times": 9, "completed": 1}), "--tz", "Asia/Tokyo")
    before = importer.get_routine()
    progress = {"repeat": {"times": 9, "completed": 2}, "next_run_at": "2077-01-01T09:00:00+09:00"}
    output = importer.run_import(build_hermes_job(enabled=False, **progress))
    assert importer.get_routine() == before and "disabled in the source" in output
    assert importer.import_states(build_hermes_job(repeat={"times": 20})) == ["updated"]
    assert "Asia/Tokyo" in importer.get_routine().schedule


def test_moved_event_is_updated_and_cancelled_event_is_removed(importer):
    importer.run_import(build_event())
    (row,) = importer.import_rows(build_event("20770302T100000"))
    assert (row["state"], row["next"]) == ("updated", ["2077-03-02T10:00:00+01:00"])
    assert importer.import_states(build_event(extra="STATUS:CANCELLED")) == ["removed"]
    assert importer.list_routines() == []


def test_reverted_series_exception_is_removed(importer):
    series = "UID:a\nSUMMARY:Visit\nDTSTART:20770301T090000\nRRULE:FREQ=WEEKLY"
    exception = "UID:a\nSUMMARY:Long visit\nRECURRENCE-ID:20770308T090000\nDTSTART:20770308T080000"
    importer.run_import(build_icalendar(series, exception))
    assert importer.import_states(build_icalendar(series)) == ["updated", "removed"]


def test_local_skip_conflicts_with_move_or_cancellation(importer):
    importer.run_import(build_event(extra="RRULE:FREQ=WEEKLY"))
    importer.apply_change(routine="Visit", skip=Skip())
    moved = build_event("20770301T100000", "RRULE:FREQ=WEEKLY")
    assert importer.import_states(moved) == ["conflict"]
    assert importer.import_states(build_event(extra="STATUS:CANCELLED")) == ["conflict"]


def test_unconfirmed_import_keeps_accepted_action(importer):
    importer.run_import(build_event(extra="X-ROTA-PROMPT:One."), "--yes")
    assert importer.import_states(build_event("20770302T090000", "X-ROTA-PROMPT:Two.")) == [
        "updated"
    ]
    assert importer.get_routine().prompt == "One."


def test_changed_crontab_lines_update_their_routines(importer):
    importer.run_import("0 1 * * * ./a.sh\n0 2 * * * ./b.sh --old\n0 3 * * * ./c.sh\n")
    output = importer.run_import("5 1 * * * ./a.sh\n0 2 * * * ./b.sh --new\n0 3 * * * ./d.sh\n")
    assert "Imported 1 routine" in output and "2 updated" in output
    assert re.search(r'rota rm \w+  # "./c.sh"', output)
    commands = sorted(routine.run for routine in importer.list_routines())
    assert commands == ["./a.sh", "./b.sh --new", "./c.sh", "./d.sh"]


def test_similar_job_from_another_file_is_new(importer):
    importer.run_import("0 1 * * * ./backup.sh one\n")
    importer.path = importer.path.with_name("other")
    assert importer.import_states("0 1 * * * ./backup.sh two\n") == ["new"]


@pytest.mark.parametrize(
    "template",
    [
        '[{"name": "Notes", "schedule": "every 45m", "prompt": "%s"}]',
        '[{"id": "a", "name": "Notes", "schedule": "0 9 * * *", "payload": {"message": "%s"}}]',
        "cron: 0 9 * * *\nnotify:\n  title: Notes\n  body: %s\n",
        build_icalendar("SUMMARY:Notes\nDTSTART:20770301T090000\nDESCRIPTION:%s"),
    ],
    ids=["hermes without id", "openclaw", "beebox", "event without uid"],
)
def test_reimport_updates_routine_in_every_format(importer, template):
    states = [importer.import_states(template % text) for text in ("One.", "Two.")]
    assert states == [["new"], ["updated"]]
    assert "Two." in str(importer.get_routine())


def test_routine_without_import_state_is_compared_with_first_version(importer):
    routine = get_single_routine(import_content("0 7 * * * echo hi\n"))
    fields = {"title": routine.title, "run": routine.run, "source": routine.source}
    importer.apply_change(put=Draft(when="0 7 * * *", **fields))
    importer.edit_routine(timeout_ms=60_000)
    (row,) = importer.import_rows("0 8 * * * echo hi\n")
    assert [conflict["field"] for conflict in row["conflicts"]] == ["timeout"]
    assert (row["when"], importer.get_routine().report) == ("every day at 08:00", "always")
