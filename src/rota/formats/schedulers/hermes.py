"""Imports Hermes's cron/jobs.json."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import PurePath
from shlex import join, quote

from rota.errors import BadInputError
from rota.formats.import_collector import (
    SESSION_PLACEHOLDER,
    ImportCollector,
    build_source_key,
    compute_fingerprint,
)
from rota.formats.schedulers import common
from rota.formats.schedulers.field_reader import FieldReader
from rota.formats.schedulers.hermes_schedule import parse_schedule_text
from rota.model import ReportMode, Routine, check_presets
from rota.recurrence import Schedule, local_to_ms
from rota.recurrence.parsing.schedule_builder import limit_occurrences
from rota.text import format_excerpt, to_single_line
from rota.units import DAY_MS, HOUR_MS, MINUTE_MS

# Hermes's default for a script. For an agent turn, Hermes has only an inactivity timeout.
_TIMEOUT_MS = HOUR_MS
# The keywords that Hermes accepts as a repeat count. 0 means no limit.
_REPEAT_KEYWORDS = {"forever": 0, "infinite": 0, "inf": 0, "none": 0, "once": 1, "one": 1, "1x": 1}
_RUNTIME_STATE_FIELDS = (
    *("schedule_display", "created_at", "last_run_at", "last_status", "last_error", "paused_at"),
    *("last_delivery_error", "last_delivery_unverified", "last_fire_error", "failure_streak"),
    *("fire_claim", "monitor_state", "model_snapshot", "provider_snapshot"),
)


def read_hermes(
    entries: Sequence[Mapping[str, object]], home: PurePath, collector: ImportCollector
) -> None:
    """Import `entries`. `home` is the Hermes directory or profile that contains scripts/."""
    common.read_jobs(entries, collector, lambda job: _read_job(job, home, collector))


def _read_job(job: FieldReader, home: PurePath, collector: ImportCollector) -> None:
    job_id, prompt = job.read_text("id"), job.read_text("prompt")
    title = job.read_text("name") or to_single_line(prompt, 60) or job_id
    repeat = (
        job.read_object("repeat")
        if job.is_object("repeat")
        else FieldReader({"times": job.read_raw("repeat")})
    )
    repeat_keyword, completed_count = (
        repeat.read_lowercase("times"),
        repeat.read_number("completed") or 0,
    )
    repeat_count = (
        _REPEAT_KEYWORDS[repeat_keyword]
        if repeat_keyword in _REPEAT_KEYWORDS
        else repeat.read_number("times")
    )
    if job.read_lowercase("state") == "completed" or (
        repeat_count and repeat_count <= completed_count
    ):
        collector.record_skipped(title, "it has finished.")
        return
    schedule, mismatch = _read_schedule(job, collector)
    if repeat_count and schedule.repeats:
        schedule = limit_occurrences(schedule, max(int(repeat_count - completed_count), 1))
    if common.skip_if_expired(collector, title, schedule):
        return

    routine = Routine(
        title=title,
        schedule=schedule,
        enabled=job.read_bool("enabled", True) and job.read_lowercase("state") != "paused",
        timeout_ms=_TIMEOUT_MS,
        report=_read_report_mode(job, title, collector),
        source=build_source_key("hermes", job_id)
        if job_id
        else compute_fingerprint("hermes", title, prompt),
    )
    routine, lost_condition = _apply_action(routine, job, home, collector)
    profile = home.name if home.parent.name == "profiles" else ""
    pause_reason = " ".join(filter(None, (lost_condition, mismatch)))
    timing, kept_fields = f"repeat={int(repeat_count or 0)}", common.list_kept_fields(routine)
    collector.add(
        routine, agent=profile, pause_reason=pause_reason, timing=timing, kept_fields=kept_fields
    )

    if routine.enabled and job_id:
        profile_arguments = ["-p", profile] if profile else []
        common.suggest_stopping_job(
            collector,
            join(["hermes", *profile_arguments, "cron", "pause", job_id]),
            paused=bool(pause_reason),
        )
    job.ignore(*_RUNTIME_STATE_FIELDS)
    common.record_unread_fields(collector, title, job)


def _read_schedule(job: FieldReader, collector: ImportCollector) -> tuple[Schedule, str]:
    """Return the job's schedule, and a message if it does not match the stored next run."""
    if job.is_text("schedule"):
        timing = parse_schedule_text(
            job.read_text("schedule"), job, collector.zone, collector.now_ms
        )
    else:
        timing = common.read_timing(job)
    timing.ignore("display")
    stored_ms = job.read_timestamp_ms("next_run_at", collector.zone, collector.now_ms)
    kinds = {"expr": "cron", "minutes": "interval", "run_at": "once"}
    kind = common.detect_schedule_kind(timing, kinds)
    if (
        kind == "once"
        and (at_ms := timing.read_timestamp_ms("run_at", collector.zone, collector.now_ms))
        is not None
    ):
        if at_ms != timing.read_timestamp_ms("run_at", "Pacific/Kiritimati", collector.now_ms):
            collector.record_assumed_zone()
        return Schedule(at_ms - at_ms % 1000, collector.zone), ""
    if kind == "interval":
        # Hermes counts from the last run, so only the stored time gives the interval's phase.
        interval_ms = (timing.read_number("minutes") or 0) * MINUTE_MS
        return common.build_interval_schedule(interval_ms, stored_ms, collector), ""
    if kind != "cron":
        raise BadInputError(
            f"Its schedule, of kind {format_excerpt(kind)}, gives no time. "
            "Rota reads once, interval and cron."
        )
    schedule = common.build_cron_schedule(
        timing.read_text("expr"), collector.zone, collector.now_ms, seconds_index=5
    )
    if not collector.is_zone_explicit:
        _check_offset(schedule, job.read_text("next_run_at").strip(), collector.now_ms)
    return schedule, collector.check_next_run(schedule, stored_ms, source_has_zone=False)


def _check_offset(schedule: Schedule, stored_text: str, now_ms: int) -> None:
    """Raise BadInputError if the UTC offset of `stored_text` shows that the zone is wrong.

    Hermes writes local times, and a stored time may match `schedule` in another zone by chance.
    """
    try:
        stored_time = datetime.fromisoformat(stored_text)
    except ValueError:
        return
    if stored_time.tzinfo is None:
        return
    same_clock_ms = local_to_ms(stored_time.replace(tzinfo=None, microsecond=0), schedule.zone)
    shift_ms = int(stored_time.timestamp()) * 1000 - same_clock_ms
    unbounded_schedule = Schedule(0, schedule.zone, tuple(schedule.explicit_rules))
    if not shift_ms or unbounded_schedule.find_last_occurrence(same_clock_ms) != same_clock_ms:
        return
    # A job with the same occurrences in every hour is unaffected by the zone.
    if any(
        unbounded_schedule.count_occurrences(hour_start_ms, hour_start_ms + HOUR_MS)
        != unbounded_schedule.count_occurrences(
            hour_start_ms + shift_ms, hour_start_ms + shift_ms + HOUR_MS
        )
        for hour_start_ms in range(now_ms, now_ms + 7 * DAY_MS, HOUR_MS)
    ):
        raise BadInputError(
            f"Its next run, {format_excerpt(stored_text)}, is not written in {schedule.zone}. "
            "The file names no zone: give the source's with --tz."
        )


def _apply_action(
    routine: Routine, job: FieldReader, home: PurePath, collector: ImportCollector
) -> tuple[Routine, str]:
    """Return `routine` with its action and checks, and a message if a condition was lost."""

    def build_script_commands(field: str) -> list[str]:
        if not (name := job.read_text(field).strip()):
            return []
        collector.add_next_step(
            "A caged session sees Hermes's scripts only if they are shared with it:",
            f"rota session set {SESSION_PLACEHOLDER} --share {quote(str(home / 'scripts'))}",
        )
        is_shell_script = name.lower().endswith((".sh", ".bash"))
        program = "bash" if is_shell_script else job.read_text("interpreter") or "python3"
        # Hermes also accepts ~/.hermes/scripts/NAME, and a cage has another home directory.
        name = name.partition("/scripts/")[2] if name.startswith("~/") else name
        return [join([program, str(home / "scripts" / name)])]

    monitors, scripts = build_script_commands("monitor_script"), build_script_commands("script")
    if url := job.read_text("monitor_url").strip():
        monitors += check_presets.expand_preset(f"url:{url}")
    if job.read_bool("no_agent"):
        if not scripts:
            raise BadInputError("It has no_agent, and no script to run instead.")
        if "prompt" in job:
            collector.record_dropped(routine.title, "prompt (unused with no_agent)")
        run = common.prefix_working_directory(
            job.read_text("workdir") or str(home / "scripts"), scripts[0]
        )
        return replace(routine, run=run, checks=tuple(monitors)), ""

    prompt = job.read_text("prompt")
    if skills := ", ".join(
        dict.fromkeys(job.read_text_list("skills") + job.read_text_list("skill"))
    ):
        prompt = f"Use these skills: {skills}.\n\n{prompt}".strip()
        collector.record_dropped(
            routine.title, f"skills ({skills}: named in the prompt, but not installed)"
        )
    if not prompt.strip() and not scripts:
        raise BadInputError("It has no prompt, skill or script.")
    sources = job.read_text_list("context_from")
    if set(sources) - {"self"}:
        collector.record_dropped(routine.title, "context_from")
    routine = replace(
        routine,
        prompt=prompt if prompt.strip() else "Report on what the checks printed.",
        checks=(*monitors, *scripts),
        model=job.read_text("model").strip(),
        # Hermes starts each run without context. A job that reads its own last output needs one.
        fresh="self" not in sources,
    )
    lost_condition = (
        "Its script decided by wakeAgent whether to wake the model; it is now a check, which "
        "wakes it when the output changes. See `rota try`."
    )
    return routine, lost_condition if scripts else ""


def _read_report_mode(job: FieldReader, title: str, collector: ImportCollector) -> ReportMode:
    targets = [item.strip() for text in job.read_text_list("deliver") for item in text.split(",")]
    targets = [target for target in targets if target.lower() not in ("", "local", "none")]
    for target in targets:
        platform, _, chat = target.partition(":")
        common.suggest_notification_target(collector, platform.lower(), chat)
    if targets:
        collector.record_dropped(title, f"deliver ({', '.join(targets)})")
    return ReportMode.ALWAYS if targets else ReportMode.FAILURE
