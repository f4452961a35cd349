"""Tests the OpenClaw, Hermes, beebox and crontab importers."""

import json

import pytest

from rota.errors import BadInputError
from rota.model import ReportMode
from tests.support.imports import (
    SAMPLES,
    get_routines_by_title,
    get_single_routine,
    import_content,
    list_suggested_commands,
)
from tests.support.times import format_next_iso, format_next_local, parse_ms


def build_openclaw_file(schedule, **extra_fields):
    payload = {"kind": "agentTurn", "message": "Go."}
    return {
        "jobs": [
            {"id": "j", "name": "Job", "schedule": schedule, "payload": payload, **extra_fields}
        ]
    }


def import_card(*lines):
    return import_content("\n".join(["---", *lines, "---"]), "/box/job.scheduled-script.card")


def test_openclaw_sample_is_imported():
    collector = import_content(SAMPLES / "openclaw.json")
    digest_job, alarm_job, order_job, upload_job = get_routines_by_title(collector).values()
    assert format_next_iso(digest_job.schedule, count=1) == ["2027-01-04T07:15:00+00:00"]
    assert (digest_job.model, digest_job.timeout_ms, digest_job.fresh) == ("haiku", 120_000, True)
    assert format_next_local(alarm_job.schedule, count=2) == [
        "2027-01-02 16:00:40",
        "2027-01-02 16:01:10",
    ]
    assert order_job.schedule.start_ms == parse_ms("2077-04-01T09:30Z")  # no offset means UTC
    assert (order_job.prompt, order_job.fresh, order_job.enabled) == ("Order frames.", False, True)
    assert format_next_iso(upload_job.schedule, count=1) == [
        "2027-01-03T07:12:00+00:00"
    ]  # seconds come first
    assert upload_job.run == "cd /srv/shop && ./upload 'two words'"
    assert (alarm_job.enabled, upload_job.enabled, upload_job.report) == (
        False,
        False,
        ReportMode.FAILURE,
    )
    assert [job.agent for job in collector.jobs.values()] == ["bees", "bees", "shop", "shop"]
    assert collector.dropped == [
        '"After build" is left out: it runs on an event (on-exit), not at a time.',
        '"Swarm alarm": Its trigger is JavaScript for OpenClaw; replace it with a --check. '
        "It arrives paused.",
        '"Přehled úlů": delivery (telegram), wakeMode, payload.thinking',
        '"Upload": SHOP_TOKEN',
    ]
    assert list_suggested_commands(collector) == [
        "rota notify add telegram tgram://BOT_TOKEN/4242",
        "openclaw cron disable a1",
        "openclaw cron disable a3",
        "openclaw cron disable a2",
        "rota session set SESSION --secret SHOP_TOKEN",
    ]
    assert "hunter2" not in repr(collector)


@pytest.mark.parametrize(
    ("job", "expected_first_time"),
    [
        ({"jobId": 7, "schedule": "0 9 * * *", "message": "Go."}, "2027-01-03 09:00"),
        (
            {"schedule": {"atMs": 1799046900000}, "kind": "systemEvent", "message": "Go."},
            "2027-01-04 08:15",
        ),
        (
            {"schedule": {"kind": "Every", "everyMs": "86400000"}, "createdAtMs": 0, "text": "Go."},
            "2027-01-03 01:00",
        ),
    ],
)
def test_legacy_openclaw_formats_are_imported(job, expected_first_time):
    routine = get_single_routine(import_content({"jobs": [job]}))
    assert (format_next_local(routine.schedule, count=1), routine.prompt, routine.enabled) == (
        [expected_first_time],
        "Go.",
        True,
    )


def test_croner_day_fields_are_ored_unless_prefixed_with_plus():
    or_schedule, and_schedule = (
        get_single_routine(import_content(build_openclaw_file(f"0 9 */2 * {day}"))).schedule
        for day in ("1", "+1")
    )
    assert format_next_local(or_schedule, count=2) == ["2027-01-03 09:00", "2027-01-04 09:00"]
    assert format_next_local(and_schedule, count=2) == ["2027-01-11 09:00", "2027-01-25 09:00"]


def test_schedule_is_validated_against_stored_next_run():
    tokyo_state = {
        "nextRunAtMs": parse_ms("2026-12-01 09:03", "Asia/Tokyo")
    }  # stale, and staggered
    jobs = build_openclaw_file({"kind": "cron", "expr": "0 9 * * *"}, state=tokyo_state)
    (error,) = import_content(jobs).errors
    assert "give the source's with --tz" in error
    assert get_single_routine(
        import_content(jobs, zone="Asia/Tokyo", is_zone_explicit=True)
    ).enabled
    mismatched = import_content(jobs, is_zone_explicit=True)
    assert not get_single_routine(mismatched).enabled
    assert "not one of its times in Europe/Prague" in mismatched.dropped[0]
    state_data = json.dumps({"version": 1, "jobs": {"j": {"state": tokyo_state}}}).encode()
    assert import_content(build_openclaw_file("0 9 * * *", state={}), state_data=state_data).errors


@pytest.mark.parametrize(
    "condition", [{"trigger": {"script": "1"}}, {"activeHours": {"start": "09:00", "end": "17:00"}}]
)
def test_job_with_unsupported_condition_is_imported_paused(condition):
    collector = import_content(build_openclaw_file("* * * * *", **condition))
    assert not get_single_routine(collector).enabled
    assert next(iter(condition)) in collector.dropped[0]


def test_partial_list_is_reported_and_expired_job_is_skipped():
    collector = import_content(
        build_openclaw_file({"kind": "at", "at": "2026-01-01T00:00:00Z"}) | {"total": 9}
    )
    assert not collector.jobs
    assert collector.dropped == ['"Job" is left out: its last time has passed.']
    assert "openclaw cron status" in list_suggested_commands(collector)


def test_hermes_sample_is_imported():
    collector = import_content(SAMPLES / "hermes.json", "/h/profiles/boat/cron/jobs.json")
    tides_job, fee_job, gale_job, bilge_job = get_routines_by_title(collector).values()
    assert tides_job.checks == ("bash /h/profiles/boat/scripts/tides.sh",)
    assert (tides_job.enabled, tides_job.model, tides_job.fresh) == (True, "sonnet", True)
    assert format_next_local(tides_job.schedule, count=2) == [
        "2027-01-02 16:20",
        "2027-01-02 17:50",
    ]
    # Seconds come last, and of five runs three are done.
    assert format_next_local(fee_job.schedule) == ["2027-01-07 12:00:30", "2027-02-07 12:00:30"]
    assert fee_job.prompt == "Use these skills: ledger.\n\nRemind me of the fee."
    assert (gale_job.enabled, gale_job.checks) == (
        False,
        ("python3 /h/profiles/boat/scripts/gale.py",),
    )
    assert (bilge_job.run, bilge_job.enabled) == (
        "cd /srv/boat && bash /h/profiles/boat/scripts/bilge.sh",
        False,
    )
    assert {job.agent for job in collector.jobs.values()} == {"boat"}
    for fragment in "wakeAgent", "provider", "telegram:77", "skills", '"Launch" is left out':
        assert fragment in "\n".join(collector.dropped)
    assert "hermes -p boat cron pause 00000000000a" in list_suggested_commands(collector)


def test_hermes_accepts_list_or_map_with_control_characters():
    job = {
        "prompt": "a\tb",
        "monitor_url": "https://example.org/x",
        "schedule": {"kind": "interval", "minutes": 5},
    }
    for jobs in [job], {"jobs": {"0a": job}}:
        routine = get_single_routine(import_content(json.dumps(jobs).replace("\\t", "\t")))
        assert (routine.prompt, routine.checks) == (
            "a\tb",
            ("rota watch url https://example.org/x",),
        )


def test_beebox_samples_are_imported():
    collectors = [import_content(path) for path in sorted((SAMPLES / "schedules").iterdir())]
    compost_job, seeds_job, water_job = map(get_single_routine, collectors)
    assert format_next_iso(compost_job.schedule, "2027-03-20", 1) == ["2027-03-30T18:00:00+00:00"]
    assert seeds_job.notify == "Order seeds\nBeans, not peas.\nContext: garden/plan.card"
    assert format_next_local(seeds_job.schedule) == ["2077-03-12 16:15"]
    assert (water_job.title, water_job.source) == ("water-plants", "beebox:water-plants")
    assert (water_job.run, water_job.timeout_ms, water_job.lock_group) == (
        "./water.sh --zone 2",
        90_000,
        "garden",
    )
    assert format_next_local(water_job.schedule, "2077-01-04") == ["2077-01-04 06:20"]
    assert water_job.enabled and seeds_job.enabled
    assert collectors[1].dropped + collectors[2].dropped == [
        '"seed-order": notify.loudness',
        '"water-plants": budget',
    ]


@pytest.mark.parametrize("condition", ["once: true", "not-before: 2h"])
def test_card_with_unsupported_condition_is_imported_paused(condition):
    assert not get_single_routine(import_card("cron: 0 * * * *", "runs: 'true'", condition)).enabled


@pytest.mark.parametrize(
    ("lines", "expected_error"),
    [
        (["cron: 0 9 * * *", "runs: echo a: b"], "needs quotes"),
        (["cron: 0 * * * *", "at: 2077-01-01", "runs: x"], "at most one"),
        (["cron: 0 * * * *"], "exactly one"),
        (["cron: 0 * * * *", "runs: x", "runs: y"], "twice"),
        (["at: 03/04/2077", "runs: x"], "3 April 2077 or 4 March 2077"),
        (["cron: 0 * * * *", "runs: x", "enabled: maybe"], "true or false"),
        (["a: &a [x, x]", "b: [*a, *a]"], "aliases"),
        (["a: " + "[" * 20_000], "nested deeper than"),
    ],
)
def test_invalid_card_error_names_card_and_cause(lines, expected_error):
    (error,) = import_card(*lines).errors
    assert error.startswith('"job": ') and expected_error in error


def test_system_crontab_user_column_is_removed():
    collector = import_content("17 * * * * www-data php cron.php\n", "/etc/cron.d/site")
    assert get_single_routine(collector).run == "php cron.php"
    assert (
        get_single_routine(import_content("17 * * * * root run-parts /etc/x\n")).run
        == "run-parts /etc/x"
    )


def test_every_invalid_line_is_reported():
    collector = import_content("0 9 * * * ok\n61 9 * * * x\n0 0 9 * * * x\n0 9 * * echo\n")
    assert [error[:8] for error in collector.errors] == ['"line 2"', '"line 3"', '"line 4"']


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "empty"),
        (b"Dear diary", "not in a format"),
        (b'{"jobs": [{"id": 1', "JSON is broken"),
        (b'{"jobs": 5}', "not a list of jobs"),
        (b"[" + b"[]," * 5 + b"[" * 100_000, "not in a format"),
        (b'{"a":' * 100_000, "JSON is broken"),
        (b"SQLite format 3\0", "openclaw cron list"),
        ("0 9 * * * echo café".encode("cp1252"), "--encoding"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_unsupported_file_is_rejected(content, expected_error):
    with pytest.raises(BadInputError, match=expected_error):
        import_content(content)
