"""Detects a file's format from its content and dispatches to that format's importer."""

import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

import webencodings

from rota.errors import BadInputError, LimitError
from rota.formats.ical.importer import read_icalendar
from rota.formats.ical.syntax import rejoin_split_characters
from rota.formats.import_collector import ImportCollector
from rota.formats.schedulers import beebox, crontab
from rota.formats.schedulers.field_reader import FieldReader
from rota.formats.schedulers.hermes import read_hermes
from rota.formats.schedulers.openclaw import read_openclaw

# Sufficient for 20,000 events with long descriptions.
MAX_FILE_BYTES = 32 * 1024 * 1024

_CALENDAR_START = re.compile(
    r"^([ \t]*+)BEGIN *+: *+V(?:CALENDAR|EVENT)", re.IGNORECASE | re.MULTILINE
)
_JSON_START = re.compile(r"^(?:\{|\[\s*+(?:[{\]]|$))", re.MULTILINE)
_CARD_KEY = re.compile(
    r"""^["']?(?:runs|notify|cron|at|rrule)["']? *+:""", re.IGNORECASE | re.MULTILINE
)
# The Markdown fence around text that was copied from a chat.
_MARKDOWN_FENCE = re.compile(r"\A\s*+```\w*+\n|^```\s*+\Z", re.MULTILINE)
# Matches a string (kept), or a comment or trailing comma (removed) in hand-edited JSON.
_JSON_EXTRAS = re.compile(
    r'("(?:[^"\\]++|\\.)*+"?)|//[^\n]*+|/\*.*?(?:\*/|\Z)|,(?=\s*+[}\]])', re.DOTALL
)
# Concatenated files keep their byte-order marks, and Windows' `copy a+b` appends Ctrl-Z.
_CONCATENATION_MARKERS = re.compile(r"^\ufeff|\ufeff(?=BEGIN:)|\x1a\s*+\Z", re.MULTILINE)
_HERMES_ONLY_FIELDS = ("prompt", "repeat", "schedule_display", "next_run_at", "no_agent", "skills")


class ImportFile(NamedTuple):
    """The content and location of one file to import."""

    data: bytes
    path: PurePath | None = None  # absolute; None for standard input
    state_data: bytes = b""  # OpenClaw's jobs-state.json from the same directory, if present


def check_file_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise LimitError(
            f"The file exceeds the size limit of {MAX_FILE_BYTES // 2**20} MiB. "
            "Export fewer events, or split it."
        )


def read_file(
    file: ImportFile, collector: ImportCollector, *, home: PurePath, encoding: str = ""
) -> str:
    """Add the routines in `file` to `collector`, and return the name of the detected format.

    `home` is the user's home directory, under which Hermes stores its scripts.
    """
    check_file_size(len(file.data))
    if file.data.startswith(b"SQLite format 3"):
        raise BadInputError(
            "The file is a SQLite database. Pipe in `openclaw cron list --all --json` instead."
        )
    text = (
        _decode_text(file.data, encoding)
        if encoding
        else _decode_text(rejoin_split_characters(file.data))
    )
    text = _MARKDOWN_FENCE.sub("", _CONCATENATION_MARKERS.sub("", re.sub(r"\r+\n?", "\n", text)))
    name = file.path.name if file.path else ""
    if not text.strip():
        raise BadInputError("The file is empty.")
    if name.lower().endswith(beebox.CARD_SUFFIX) or text.lstrip().startswith("---"):
        beebox.read_card(text, name, collector)
        return "beebox"
    if calendar_start := _CALENDAR_START.search(text):
        indent = calendar_start[1]
        read_icalendar(text[calendar_start.start() :].replace(f"\n{indent}", "\n"), collector)
        return "iCalendar"
    # A command-line tool may print log lines before the JSON.
    if json_start := _JSON_START.search(text := text.lstrip(" \t")):
        return _read_json(text[json_start.start() :], file, collector, home)
    if _CARD_KEY.search(text):
        beebox.read_card(text, name, collector)
        return "beebox"
    if any(crontab.JOB_PATTERN.fullmatch(line.strip("# \t")) for line in text.split("\n")):
        path_parts = file.path.parts[-2:] if file.path else ("",)
        crontab.read_crontab(
            text,
            collector,
            is_system_path=path_parts == ("etc", "crontab") or path_parts[0] == "cron.d",
        )
        return "crontab"
    raise BadInputError(
        "It is not in a format that Rota reads: OpenClaw's or Hermes's jobs as JSON, a beebox "
        "card, a crontab or iCalendar."
    )


def _decode_text(data: bytes, encoding: str = "utf-8") -> str:
    try:
        return webencodings.decode(data, encoding, errors="strict")[0]
    except UnicodeError as error:
        raise BadInputError(
            f"It is not text in the expected encoding ({error}). Save it as UTF-8, or name its "
            "encoding: --encoding cp1252."
        ) from None
    except LookupError:
        raise BadInputError(
            f"{encoding!r} is not an encoding. Name one such as cp1252, latin2 or utf-16le.",
            field="encoding",
        ) from None


def _load_json(text: str) -> object:
    try:
        strict_text = _JSON_EXTRAS.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
        value, end = json.JSONDecoder(strict=False).raw_decode(strict_text)
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"Its JSON is broken: {error}.") from None
    if _JSON_START.search(strict_text[end:].lstrip()):
        raise BadInputError("It holds several JSON documents. Import each as a file of its own.")
    return value


def _list_job_entries(raw_jobs: object) -> list[Mapping[str, object]]:
    if isinstance(raw_jobs, Mapping) and all(isinstance(job, Mapping) for job in raw_jobs.values()):
        return [{"id": job_id, **job} for job_id, job in raw_jobs.items()]
    if isinstance(raw_jobs, list) and all(isinstance(job, Mapping) for job in raw_jobs):
        return raw_jobs
    raise BadInputError('It is JSON, but its "jobs" are not a list of jobs.')


def _read_json(text: str, file: ImportFile, collector: ImportCollector, home: PurePath) -> str:
    value = _load_json(text)
    wrapper = FieldReader(value if isinstance(value, dict) else {})
    if isinstance(value, list) or "schedule" in wrapper or "when" in wrapper:
        entries = _list_job_entries(value if isinstance(value, list) else [value])
    elif isinstance(value, dict) and "jobs" in map(str.lower, value):
        entries = _list_job_entries(wrapper.read_raw("jobs") or [])
    else:
        raise BadInputError('It is JSON, but has no "jobs" as OpenClaw and Hermes write them.')
    jobs = [FieldReader(entry) for entry in entries]
    if any("title" in job and "when" in job and "schedule" not in job for job in jobs):
        raise BadInputError(
            "It is the JSON output of a Rota command, which lacks the exact schedules. To copy "
            "routines, import the output of `rota export --session NAME` with --yes."
        )
    if jobs and all("state" in job and "schedule" not in job for job in jobs):
        collector.add_next_step(
            "OpenClaw's jobs-state.json holds no jobs. It is read with the jobs.json beside it."
        )
        return "OpenClaw"
    if not any("payload" in job for job in jobs) and any(map(_is_from_hermes, jobs)):
        is_in_cron_directory = file.path is not None and file.path.parent.name == "cron"
        read_hermes(
            entries,
            file.path.parents[1] if file.path and is_in_cron_directory else home / ".hermes",
            collector,
        )
        return "Hermes"
    states = _load_json(_decode_text(file.state_data).strip()) if file.state_data else None
    read_openclaw(
        entries,
        wrapper,
        FieldReader(states if isinstance(states, dict) else {}).read_object("jobs"),
        collector,
    )
    return "OpenClaw"


def _is_from_hermes(job: FieldReader) -> bool:
    return any(name in job for name in _HERMES_ONLY_FIELDS)
