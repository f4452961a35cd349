"""Format rules as a cron expression."""

from rota.recurrence.formatting.ranges import group_ranges
from rota.recurrence.rule import Rule


def format_cron(explicit_rules: list[Rule]) -> str:
    """Return a cron expression that approximates `explicit_rules`."""
    dates = [day for rule in explicit_rules for day in rule.monthdays]
    weekdays = [weekday for rule in explicit_rules for weekday in rule.weekdays]
    unnumbered = sorted((weekday.day + 1) % 7 for weekday in weekdays if not weekday.nth)
    numbered = [f"{(day + 1) % 7}{'L' if nth < 0 else f'#{nth}'}" for day, nth in weekdays if nth]
    return " ".join(
        (
            _format_field(list(explicit_rules[0].minutes), 0, 59),
            _format_field(list(explicit_rules[0].hours), 0, 23),
            _format_field(dates, 1, 31).replace("-1", "L", -1 in dates),
            _format_field(list(explicit_rules[0].months), 1, 12),
            ",".join(
                [_format_field(unnumbered, 0, 6)] * bool(unnumbered or not numbered) + numbered
            ),
        )
    )


def _format_field(values: list[int], low: int, high: int) -> str:
    if not values or len(values) > high - low:
        return "*"
    step = values[1] if len(values) > 2 and high > 6 else 0
    if step and values == list(range(0, high + 1, step)):
        return f"*/{step}"
    return ",".join(
        str(first) if first == last else f"{first}-{last}" for first, last in group_ranges(values)
    )
