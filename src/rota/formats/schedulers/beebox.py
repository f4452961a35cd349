"""Imports beebox's scheduled-script cards, which are YAML front matter."""

import re
from dataclasses import replace
from shlex import quote
from typing import TYPE_CHECKING

from rota.errors import BadInputError
from rota.formats.import_collector import ImportCollector, build_source_key, compute_fingerprint
from rota.formats.schedulers import common
from rota.formats.schedulers.field_reader import FieldReader
from rota.model import ReportMode, Routine
from rota.model.routine import DEFAULT_TIMEOUT_MS
from rota.recurrence import Schedule, get_zone, parse_duration
from rota.recurrence.parsing.cron import parse_cron_rules
from rota.recurrence.parsing.schedule_builder import build_schedule_from_now
from rota.recurrence.text_codec import from_ical_lines
from rota.recurrence.zones import get_day_bounds, to_naive_time
from rota.text import format_excerpt, to_single_line

if TYPE_CHECKING:
    from yaml import Node

CARD_SUFFIX = ".scheduled-script.card"
_TIMING_FIELDS = ("cron", "at", "rrule")

# Sufficient for about a dozen lines, including a command of the maximum length.
_MAX_CARD_CHARS = 32_000
# The deepest valid field is create-after-success: a list of maps with a map of arguments.
_MAX_DEPTH = 6
# A hand-written cron value may lack the quotes that YAML requires, or use typographic quotes.
_UNQUOTED_CRON = re.compile(
    r"^(cron): *+(?:[“”‘’]|(?=[*@]))([^\n“”‘’]{1,200}?)[“”‘’]?(?: ++#.*| *+)$", re.I | re.M
)
_TAB_AFTER_NAME = re.compile(r"^([\w-]++:)[ \t]++", re.MULTILINE)
_FRONT_MATTER = re.compile(
    r"\s*(?:#.*\n\s*)*---[ \t]*\n((?s:.*?))^(?:---|\.\.\.)[ \t]*$", re.MULTILINE
)


def read_card(text: str, file_name: str, collector: ImportCollector) -> None:
    """Import the card in `text`. Its id is `file_name` or, if that is empty, a content hash."""
    stem = file_name[: -len(CARD_SUFFIX)] if file_name.lower().endswith(CARD_SUFFIX) else ""
    with collector.capture_errors(stem or file_name or "the card"):
        if len(text) > _MAX_CARD_CHARS:
            raise BadInputError(
                f"The card has {len(text):,} characters; the limit is {_MAX_CARD_CHARS:,}."
            )
        front_matter = _FRONT_MATTER.match(text)
        values = _TAB_AFTER_NAME.sub(r"\1 ", front_matter[1] if front_matter else text)
        card = FieldReader(_load_yaml(_UNQUOTED_CRON.sub(r"\1: '\2'", values)))
        title = _import_card(card, stem, collector)
        if title and front_matter and text[front_matter.end() :].strip():
            collector.record_dropped(title, "the text below the front matter")


def _load_yaml(text: str) -> dict[str, object]:
    """Parse YAML with every scalar as a string, so that 12:30 and `no` are not converted."""
    import yaml

    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH or isinstance(event, yaml.AliasEvent):
                raise BadInputError(
                    f"Its YAML is nested deeper than {_MAX_DEPTH} levels, or has aliases. "
                    "Flatten it, and expand the aliases."
                )
        root = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise BadInputError(
            f"Its YAML is broken: {to_single_line(str(error), 200)}. "
            "A value with `: ` in it, or that starts with a sign, needs quotes."
        ) from None
    values = _convert_node(root) if root else None
    if not isinstance(values, dict):
        raise BadInputError("It has no `name: value` lines.")
    return values


def _convert_node(node: "Node") -> object:
    if isinstance(node.value, str):
        return (
            None if node.value in ("~", "null") and not getattr(node, "style", None) else node.value
        )
    if node.tag.endswith(":seq") or not all(isinstance(child, tuple) for child in node.value):
        return [_convert_node(child) for child in node.value if not isinstance(child, tuple)]
    values: dict[str, object] = {}
    for key, value in node.value:
        if (name := str(_convert_node(key))) in values:
            raise BadInputError(f"It has {format_excerpt(name)} twice. Keep one.")
        values[name] = _convert_node(value)
    return values


def _import_card(card: FieldReader, stem: str, collector: ImportCollector) -> str:
    """Add the card's routine to `collector`. Return its title, or "" if it is skipped."""
    if ("runs" in card) == ("notify" in card):
        raise BadInputError("A card has exactly one of `runs` and `notify`.")
    run = card.read_text("runs").strip()
    notify = (
        FieldReader({"title": card.read_text("notify")})
        if card.is_text("notify")
        else card.read_object("notify")
    )
    context = f"Context: {notify.read_text('context')}" if "context" in notify else ""
    message = "\n".join(
        filter(None, (notify.read_text("title"), notify.read_text("body").strip(), context))
    )
    if not (message or run):
        raise BadInputError("Its `runs` is empty, or its `notify` has no title.")
    title = stem or notify.read_text("title") or to_single_line(run, 60)
    schedule = _read_schedule(card, collector)
    if schedule is None:
        collector.record_skipped(title, "it has no cron, at or rrule, and so no time.")
        return ""
    if common.skip_if_expired(collector, title, schedule):
        return ""

    reason = (
        card.read_text("reason")
        if card.is_text("reason")
        else card.read_object("reason").read_text("text")
    )
    reason = reason or (
        card.read_text("source")
        if card.is_text("source")
        else card.read_object("source").read_text("text")
    )
    routine = Routine(
        title=title,
        schedule=schedule,
        run=run,
        notify=message,
        enabled=card.read_bool("enabled", True),
        timeout_ms=parse_duration(card.read_text("timeout"))
        if "timeout" in card
        else DEFAULT_TIMEOUT_MS,
        lock_group=card.read_text("lock-group"),
        report=ReportMode.FAILURE if run else ReportMode.ALWAYS,
        description="\n\n".join(
            filter(None, (card.read_text("description").strip(), reason.strip()))
        ),
    )
    source = (
        build_source_key("beebox", stem)
        if stem
        else compute_fingerprint("beebox", run, message, *map(card.read_text, _TIMING_FIELDS))
    )
    conditions = _list_unsupported_conditions(card, schedule, collector)
    timing = repr([card.read_text(name).split() for name in ("rrule", "until")])
    collector.add(replace(routine, source=source), pause_reason=" ".join(conditions), timing=timing)

    if message:
        common.suggest_notification_target(collector, "")
    else:
        collector.add_next_step(
            "beebox ran commands in the box's root. Use a session with that directory."
        )
    if "BBX_" in run:
        collector.record_dropped(title, "the BBX_ variables that its command reads")
    if stem and routine.enabled:
        common.suggest_stopping_job(
            collector,
            f"git rm {quote(f'_config/schedules/{stem}{CARD_SUFFIX}')}",
            paused=bool(conditions),
        )
    common.record_unread_fields(collector, title, card)
    return title


def _read_schedule(card: FieldReader, collector: ImportCollector) -> Schedule | None:
    if sum(name in card for name in _TIMING_FIELDS) > 1:
        raise BadInputError("A card has at most one of `cron`, `at` and `rrule`.")
    if "rrule" in card:
        # beebox expands rules in UTC; a rule without a start begins at midnight UTC.
        midnight = to_naive_time(get_day_bounds(collector.now_ms, "UTC")[0], "UTC")
        schedule = from_ical_lines(
            card.read_text("rrule"), get_zone("UTC"), lambda rules: (midnight, rules)
        )
    elif "cron" in card:
        schedule = build_schedule_from_now(
            parse_cron_rules(card.read_text("cron")), get_zone(collector.zone), collector.now_ms
        )
        collector.record_assumed_zone()
    elif (at_ms := card.read_timestamp_ms("at", collector.zone, collector.now_ms)) is not None:
        schedule = Schedule(at_ms, collector.zone)
        collector.record_assumed_zone()
    else:
        return None
    until_ms = card.read_timestamp_ms("until", collector.zone, collector.now_ms, end_of_day=True)
    if until_ms is None or (schedule.until_ms or until_ms) < until_ms:
        return schedule
    return schedule.with_end(until_ms)


def _list_unsupported_conditions(
    card: FieldReader, schedule: Schedule, collector: ImportCollector
) -> list[str]:
    """Return a message for each unsupported condition that limits how often the card runs."""
    conditions = []
    if card.read_bool("once") and schedule.repeats:
        conditions.append("Its `once` ended it after one success; Rota would keep running it.")
    gap_ms = schedule.get_min_gap_ms(collector.now_ms)
    if "not-before" in card and gap_ms and parse_duration(card.read_text("not-before")) > gap_ms:
        conditions.append("Its `not-before` is longer than its interval; give it a slower --when.")
    return conditions
