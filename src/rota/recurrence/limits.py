"""Limits on a schedule's size and complexity. They apply to parsed, imported and synced ones."""

from collections.abc import Sequence
from datetime import datetime

from rota.recurrence.expansion.bitmasks import build_layers, build_pattern
from rota.recurrence.expansion.series import BoundedPattern
from rota.recurrence.rule import Rule, make_schedule_error
from rota.recurrence.zones import END_YEAR, FIRST_YEAR

# These limit the worst case to 50 ms (bench/when.py). A list of times of day requires one rule per
# distinct minute, and cron's day-of-month or day-of-week union requires two day patterns.
MAX_RULES = 12
MAX_DAY_PATTERNS = 3
# Applies to added and to skipped dates. Sufficient for several years of a daily meeting.
MAX_DATES = 500


def is_single_plain_rule(rules: Sequence[Rule]) -> bool:
    """Return whether `rules` is one rule without BY parts, which needs no `check_rules`."""
    return len(rules) == 1 and rules[0].is_plain


def compute_date_limit(rules: Sequence[Rule], start: datetime) -> int:
    """Return MAX_DATES divided by the number of mask layers of `rules` from `start`."""
    if is_single_plain_rule(rules):
        return MAX_DATES
    layer_count = sum(len(build_layers(build_pattern(rule, start))) for rule in rules)
    return MAX_DATES // max(1, layer_count)


def check_counts(rule_count: int, date_count: int) -> None:
    """Raise BadInputError if `rule_count` exceeds MAX_RULES or `date_count` exceeds MAX_DATES."""
    if rule_count > MAX_RULES:
        raise make_schedule_error(
            f"A schedule may have at most {MAX_RULES} rules. Split it into two routines."
        )
    if date_count > MAX_DATES:
        raise make_schedule_error(
            f"A schedule may have at most {MAX_DATES} added dates and {MAX_DATES} skipped dates."
        )


def check_start(rules: Sequence[Rule], start: datetime, *, is_stepped: bool) -> None:
    """Raise BadInputError if `rules` cannot be expanded from the year of `start`."""
    if start.year >= END_YEAR:
        raise make_schedule_error(f"A repeating schedule must start before {END_YEAR}.")
    if start.year < FIRST_YEAR and (is_stepped or any(rule.limit for rule in rules)):
        raise make_schedule_error(
            f"Occurrences cannot be counted from before {FIRST_YEAR}. Start later."
        )


def check_rules(rules: Sequence[Rule], start: datetime, first_wall_s: int, date_count: int) -> None:
    """Raise BadInputError if `rules` are too complex, or one never matches from `first_wall_s`."""
    patterns = [build_pattern(rule, start) for rule in rules]
    if len({pattern.days for pattern in patterns}) > MAX_DAY_PATTERNS:
        raise make_schedule_error(
            f"A schedule's rules may have at most {MAX_DAY_PATTERNS} different day patterns."
        )
    if len(patterns) > 1 and any(pattern.varies_by_day for pattern in patterns):
        raise make_schedule_error(
            "A rule with BYSETPOS, or with an interval that does not divide a day, cannot be "
            "combined with other rules. Use a separate routine for it."
        )
    for rule, pattern in zip(rules, patterns, strict=True):
        if BoundedPattern(pattern, first_wall_s).find_next(first_wall_s) is None:
            raise make_schedule_error(
                f"{rule.to_minimal(start)} is never due: no date matches all its parts."
            )
    date_limit = compute_date_limit(rules, start)
    if date_count > date_limit:
        raise make_schedule_error(
            f"These rules allow at most {date_limit} added dates and {date_limit} skipped dates."
        )
