"""Helpers shared by the scheduler importers."""

from collections.abc import Callable, Mapping, Sequence
from shlex import quote

from rota.errors import BadInputError
from rota.formats.ical.zones import find_zone_by_tzid
from rota.formats.import_collector import SESSION_PLACEHOLDER, ImportCollector
from rota.formats.schedulers.field_reader import FieldReader
from rota.model import Routine
from rota.recurrence import Schedule, get_zone
from rota.recurrence.parsing.cron import parse_cron_rules
from rota.recurrence.parsing.schedule_builder import build_schedule_from_now
from rota.recurrence.parsing.time_rules import build_interval_rule
from rota.recurrence.rule import validate_instant_ms

# The Apprise URL for each chat service, with placeholders for the owner's credentials.
_TARGET_URL_TEMPLATES = {
    "telegram": "tgram://BOT_TOKEN/{to}",
    "discord": "discord://WEBHOOK_ID/WEBHOOK_TOKEN",
    "slack": "slack://BOT_TOKEN/{to}",
    "signal": "signal://HOST:PORT/FROM_NUMBER/{to}",
    "whatsapp": "whatsapp://TOKEN@PHONE_ID/{to}",
    "matrix": "matrixs://USER:PASSWORD@HOST/{to}",
    "email": "mailtos://USER:PASSWORD@HOST?to={to}",
    "webhook": "jsons://HOST/PATH",
}


def read_jobs(
    entries: Sequence[Mapping[str, object]],
    collector: ImportCollector,
    read_job: Callable[[FieldReader], None],
) -> None:
    for job_number, entry in enumerate(collector.iter_with_progress(entries), start=1):
        job = FieldReader(entry)
        with collector.capture_errors(
            str(job.read_raw("name") or job.read_raw("id") or f"job {job_number}")
        ):
            read_job(job)


def read_timing(job: FieldReader) -> FieldReader:
    """Return the `schedule` object of `job`. A string value is a cron expression."""
    if job.is_text("schedule"):
        return FieldReader({"expr": job.read_text("schedule")})
    if "schedule" not in job:
        raise BadInputError('It has no "schedule".')
    return job.read_object("schedule")


def list_kept_fields(routine: Routine) -> tuple[str, ...]:
    """Return the fields that a second import must not update.

    An import tells the user to disable the old job, so that must not pause its routine.
    """
    return () if routine.enabled else ("enabled",)


def detect_schedule_kind(timing: FieldReader, kinds_by_field: Mapping[str, str]) -> str:
    """Return `timing.kind` or, if absent, the kind that `kinds_by_field` implies."""
    implied_kinds = (kind for field, kind in kinds_by_field.items() if field in timing)
    return timing.read_lowercase("kind") or next(implied_kinds, "")


def suggest_notification_target(
    collector: ImportCollector, channel: str, recipient: str = ""
) -> None:
    url = _TARGET_URL_TEMPLATES.get(channel, "ntfy://HOST/TOPIC").format(
        to=recipient or "RECIPIENT"
    )
    collector.add_next_step(
        "Results go to Rota's notification targets. Fill in the capitals to restore delivery:",
        f"rota notify add {channel if channel in _TARGET_URL_TEMPLATES else 'phone'} {quote(url)}",
    )


def suggest_session_secret(collector: ImportCollector, name: str) -> None:
    collector.add_next_step(
        "Variables that may be secrets stay out of the calendar. Give them to the session:",
        f"rota session set {SESSION_PLACEHOLDER} --secret {quote(name)}",
    )


def suggest_stopping_job(collector: ImportCollector, command: str, *, paused: bool = False) -> None:
    if paused:
        collector.add_next_step(
            "Stop these old jobs once you have resumed their routines:", command
        )
    else:
        collector.add_next_step("Stop the old jobs, or they will run twice:", command)


def prefix_working_directory(directory: str, command: str) -> str:
    return f"cd {quote(directory)} && {command}" if directory else command


def build_cron_schedule(expression: str, zone: str, now_ms: int, *, seconds_index: int) -> Schedule:
    """Parse cron as croner and croniter do, with optional seconds at `seconds_index`.

    Unlike Debian's cron, they OR the two day fields even if one begins with `*`, as in */2.
    """
    fields = expression.split()
    if len(fields) == 7 and fields[6] == "*":  # the year
        fields.pop()
    seconds = fields.pop(seconds_index) if len(fields) == 6 else "0"
    requires_both_days = len(fields) == 5 and fields[4].startswith("+")  # croner's AND modifier
    if requires_both_days:
        fields[4] = fields[4][1:]
    rules = parse_cron_rules(" ".join(fields), seconds=seconds, either_day=not requires_both_days)
    return build_schedule_from_now(rules, find_zone_by_tzid(zone) or get_zone(zone), now_ms)


def build_interval_schedule(
    interval_ms: float | None, anchor_ms: int | None, collector: ImportCollector
) -> Schedule:
    """Return a schedule that repeats every `interval_ms` from now on, aligned to `anchor_ms`."""
    if not interval_ms or interval_ms % 1000:
        raise BadInputError("Its interval must be a whole number of seconds, and at least one.")
    step_ms = int(interval_ms)
    first_ms = collector.now_ms + step_ms if anchor_ms is None else anchor_ms
    first_ms -= first_ms % 1000
    if first_ms <= collector.now_ms:
        first_ms += ((collector.now_ms - first_ms) // step_ms + 1) * step_ms
    return Schedule(
        validate_instant_ms(first_ms), collector.zone, (build_interval_rule(step_ms // 1000),)
    )


def skip_if_expired(collector: ImportCollector, title: str, schedule: Schedule) -> bool:
    """Record the job as skipped and return True if `schedule` has no future occurrence."""
    if schedule.find_next_occurrence(collector.now_ms) is None:
        collector.record_skipped(title, "its last time has passed.")
        return True
    return False


def record_unread_fields(collector: ImportCollector, title: str, job: FieldReader) -> None:
    for name in job.iter_unread_fields():
        collector.record_dropped(title, name)
