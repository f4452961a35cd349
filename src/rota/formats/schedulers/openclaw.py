"""Imports OpenClaw's jobs.json, in all versions, and `openclaw cron list --all --json`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from shlex import join, quote

from rota.errors import BadInputError
from rota.formats.import_collector import ImportCollector, build_source_key, compute_fingerprint
from rota.formats.schedulers import common
from rota.formats.schedulers.environment import export_variables
from rota.formats.schedulers.field_reader import FieldReader
from rota.model import ReportMode, Routine
from rota.model.limits import MAX_TIMEOUT_MS
from rota.model.routine import DEFAULT_TIMEOUT_MS
from rota.recurrence import Schedule
from rota.recurrence.formatting.description import describe_schedule
from rota.text import format_excerpt, to_single_line
from rota.units import HOUR_MS, MINUTE_MS

# By default, OpenClaw delays jobs due at the start of an hour by up to this duration.
_DEFAULT_STAGGER_MS = 5 * MINUTE_MS
_RUNTIME_STATE_FIELDS = (
    *("createdAtMs", "updatedAtMs", "configRevision", "nextRunAtMs", "runningAtMs", "lastRunAtMs"),
    *("lastRunStatus", "lastStatus", "lastError", "consecutiveErrors", "lastDeliveryStatus"),
)
_EVENT_TRIGGER_KINDS = ("onexit", "stream", "event")
# OpenClaw's default for an agent's turn. Its other defaults equal Rota's.
_AGENT_TURN_TIMEOUT_MS = HOUR_MS
_SENDING_MODES = ("announce", "deliver", "webhook")
# OpenClaw defines only "none". The others are synonyms found in hand-written jobs.
_SILENT_MODES = ("none", "silent", "quiet", "off", "never", "disabled", "nodeliver", "internal")


def read_openclaw(
    entries: Sequence[Mapping[str, object]],
    wrapper: FieldReader,
    states: FieldReader,
    collector: ImportCollector,
) -> None:
    """Import `entries`. `states` is from jobs-state.json, where some versions store next runs."""
    total = wrapper.read_number("total")
    if wrapper.read_bool("hasMore") or total not in (None, len(entries)):
        collector.add_next_step(
            f"This list holds {len(entries)} jobs, and OpenClaw says that there are others. "
            "Compare it with these, and import the rest:",
            "openclaw cron status",
            "openclaw cron list --all --json",
        )
    common.read_jobs(entries, collector, lambda job: _read_job(job, states, collector))


def _read_job(job: FieldReader, states: FieldReader, collector: ImportCollector) -> None:
    job_id = job.read_text("id") or job.read_text("jobId")
    payload = job.read_object("payload") if "payload" in job else job
    message = payload.read_text("message") or payload.read_text("text")
    title = (
        job.read_text("displayName")
        or job.read_text("name")
        or to_single_line(message, 60)
        or job_id
    )
    timing = common.read_timing(job)
    kind = payload.read_keyword("kind") or ("command" if "argv" in payload else "agentturn")
    if kind == "heartbeat":
        collector.record_skipped(
            title,
            "it is the heartbeat. Add what HEARTBEAT.md asks for as routines.",
        )
        return
    if timing.read_keyword("kind") in _EVENT_TRIGGER_KINDS:
        collector.record_skipped(
            title, f"it runs on an event ({timing.read_lowercase('kind')}), not at a time."
        )
        return
    state = (
        job.read_object("state")
        if "state" in job
        else states.read_object(job_id).read_object("state")
    )
    schedule, mismatch = _read_schedule(
        job, timing, state if "nextRunAtMs" in state else job, collector
    )
    if common.skip_if_expired(collector, title, schedule):
        return

    timeout_s = payload.read_number("timeoutSeconds")
    default_timeout_ms = _AGENT_TURN_TIMEOUT_MS if kind == "agentturn" else DEFAULT_TIMEOUT_MS
    routine = Routine(
        title=title,
        schedule=schedule,
        enabled=job.read_bool("enabled", True),
        description=job.read_text("description"),
        timeout_ms=default_timeout_ms
        if timeout_s is None
        else round(timeout_s * 1000) or MAX_TIMEOUT_MS,
        report=_read_report_mode(job, payload, kind, title, collector),
    )
    routine, action_error = _apply_action(routine, kind, message, payload, collector)
    if job.read_lowercase("sessionTarget") == "isolated":
        routine = replace(routine, fresh=bool(routine.prompt))
    elif job.read_lowercase("sessionTarget").startswith("session:"):
        collector.record_dropped(title, "sessionTarget")
    key = job_id or job.read_text("declarationKey")
    source = (
        build_source_key("openclaw", key)
        if key
        else compute_fingerprint(
            "openclaw", title, describe_schedule(schedule), message, routine.run
        )
    )
    agent = job.read_text("agentId") or job.read_object("owner").read_text("agentId")
    pause_reason = " ".join(
        filter(None, (*_list_unsupported_conditions(job, payload), action_error, mismatch))
    )
    collector.add(
        replace(routine, source=source),
        agent=agent,
        pause_reason=pause_reason,
        timing=f"anchor={timing.read_timestamp_ms('anchorMs', 'UTC', collector.now_ms)}",
        kept_fields=common.list_kept_fields(routine),
    )

    if routine.enabled and job_id:
        common.suggest_stopping_job(
            collector, f"openclaw cron disable {quote(job_id)}", paused=bool(pause_reason)
        )
    job.ignore(*_RUNTIME_STATE_FIELDS, *(() if schedule.repeats else ("deleteAfterRun",)))
    state.ignore(*(name.removeprefix("state.") for name in state.iter_unread_fields()))
    common.record_unread_fields(collector, title, job)


def _read_schedule(
    job: FieldReader, timing: FieldReader, state: FieldReader, collector: ImportCollector
) -> tuple[Schedule, str]:
    """Return the job's schedule, and a message if it does not match the stored next run."""

    def read_first_timestamp_ms(record: FieldReader, *names: str) -> int | None:
        timestamps = [record.read_timestamp_ms(name, "UTC", collector.now_ms) for name in names]
        return next((timestamp_ms for timestamp_ms in timestamps if timestamp_ms is not None), None)

    # After errors, or with pacing, the stored time is a retry time and not an occurrence.
    is_delayed = state.read_number("consecutiveErrors") or "pacing" in job
    stored_ms = None if is_delayed else read_first_timestamp_ms(state, "nextRunAtMs")
    kinds = {"expr": "cron", "cron": "cron", "everyMs": "every", "at": "at", "atMs": "at"}
    kind = common.detect_schedule_kind(timing, kinds)
    if kind == "at" and (at_ms := read_first_timestamp_ms(timing, "at", "atMs")) is not None:
        return Schedule(at_ms - at_ms % 1000, collector.zone), ""
    if kind == "every":
        # Some versions count from the last run, so the stored time takes precedence.
        anchors = (
            stored_ms,
            read_first_timestamp_ms(timing, "anchorMs"),
            read_first_timestamp_ms(job, "createdAtMs", "updatedAtMs"),
        )
        anchor_ms = next(
            (timestamp_ms for timestamp_ms in anchors if timestamp_ms is not None), None
        )
        return common.build_interval_schedule(
            timing.read_number("everyMs"), anchor_ms, collector
        ), ""
    if kind != "cron":
        raise BadInputError(
            f"Its schedule, of kind {format_excerpt(kind)}, gives no time. "
            "Rota reads at, every and cron."
        )
    zone = timing.read_text("tz").strip()
    expression = timing.read_text("expr") or timing.read_text("cron")
    schedule = common.build_cron_schedule(
        expression, zone or collector.zone, collector.now_ms, seconds_index=0
    )
    stagger_ms = timing.read_number("staggerMs")
    if stagger_ms:
        collector.record_dropped(job.read_text("name"), "schedule.staggerMs")
    tolerance_ms = _DEFAULT_STAGGER_MS if stagger_ms is None else int(stagger_ms)
    return schedule, collector.check_next_run(
        schedule, stored_ms, source_has_zone=bool(zone), tolerance_ms=tolerance_ms
    )


def _apply_action(
    routine: Routine, kind: str, message: str, payload: FieldReader, collector: ImportCollector
) -> tuple[Routine, str]:
    """Return `routine` with its action, and a message if the action is unsupported."""
    if kind in ("agentturn", "systemevent") and message.strip():
        return replace(routine, prompt=message, model=payload.read_text("model").strip()), ""
    if kind == "script":
        description = "\n\n".join(filter(None, (routine.description, payload.read_text("script"))))
        action_error = (
            "Its script is JavaScript for OpenClaw, now in the description; give it an action."
        )
        return replace(routine, description=description), action_error
    if kind not in ("agentturn", "systemevent", "command"):
        raise BadInputError(
            f"Its payload.kind is {format_excerpt(payload.read_text('kind'))}. "
            "Rota reads agentTurn, systemEvent, command and script."
        )
    if kind != "command" or "argv" not in payload:
        raise BadInputError(f"Its payload has no {'argv' if kind == 'command' else 'message'}.")
    if payload.is_text("argv"):
        raise BadInputError('Its payload.argv is text. Write a list: ["sh", "-c", "COMMAND"].')
    command = join(payload.read_text_list("argv"))
    if "input" in payload:
        command = f"printf %s {quote(payload.read_text('input'))} | {command}"
    command = common.prefix_working_directory(payload.read_text("cwd"), command)
    run = export_variables(payload.read_text_mapping("env"), command, routine.title, collector)
    return replace(routine, run=run, include_stderr=True), ""


def _list_unsupported_conditions(job: FieldReader, payload: FieldReader) -> list[str]:
    """Return a message for each unsupported condition that limits when the job wakes the model."""
    conditions = {
        "Its trigger is JavaScript for OpenClaw; replace it with a --check.": job.read_raw(
            "trigger"
        ),
        "Its activeHours cannot be carried over; put the hours in --when.": job.read_raw(
            "activeHours"
        ),
        "Its skipIfScratchEmpty cannot be carried over; replace it with a --check.": (
            payload.read_bool("skipIfScratchEmpty")
        ),
    }
    return [reason for reason, present in conditions.items() if present]


def _read_report_mode(
    job: FieldReader, payload: FieldReader, kind: str, title: str, collector: ImportCollector
) -> ReportMode:
    if job.is_text("delivery"):
        delivery = FieldReader({"mode": job.read_text("delivery")})
    else:
        delivery = job.read_object("delivery") if "delivery" in job else payload
    mode = delivery.read_keyword("mode")
    if mode in _SILENT_MODES or not payload.read_bool("deliver", True):
        return ReportMode.FAILURE
    if mode and mode not in _SENDING_MODES:
        raise BadInputError(
            f"Its delivery.mode is {format_excerpt(delivery.read_text('mode'))}. "
            "Write announce or webhook to send its output, or none."
        )
    if kind == "command" and "delivery" not in job and "deliver" not in payload:
        return ReportMode.FAILURE  # OpenClaw announces only agents' turns by default
    if mode or "channel" in delivery or "deliver" in payload:
        channel = "webhook" if mode == "webhook" else delivery.read_lowercase("channel")
        common.suggest_notification_target(collector, channel, delivery.read_text("to"))
        collector.record_dropped(title, f"delivery ({channel or mode or 'announce'})")
    return ReportMode.ALWAYS
