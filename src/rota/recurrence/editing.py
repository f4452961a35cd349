"""Carry a schedule's end date, skipped dates and added dates over to its replacement."""

from dataclasses import replace

from rota.recurrence.schedule import Schedule
from rota.recurrence.zones import get_day_bounds


def inherit_end(new_schedule: Schedule, old_schedule: Schedule, now_ms: int) -> Schedule:
    """Copy the end of `old_schedule`, unless `new_schedule` has one or would then never occur."""
    has_end = new_schedule.until_ms is not None or any(
        rule.limit or rule.until_ms for rule in new_schedule.rules
    )
    if old_schedule.until_ms is None or has_end or not new_schedule.rules:
        return new_schedule
    with_end = new_schedule.with_end(old_schedule.until_ms)
    return new_schedule if with_end.find_next_occurrence(now_ms) is None else with_end


def inherit_exceptions(new_schedule: Schedule, old_schedule: Schedule, now_ms: int) -> Schedule:
    """Apply the future skips of `old_schedule`. If `new_schedule` lists skips, apply only those.

    A skipped day is also skipped at the new times of day. Only the same instant is skipped if the
    day had other occurrences, or if its new occurrences would exceed the limit on skipped dates.
    """
    if not new_schedule.rules:
        return new_schedule
    old_rules_only = replace(old_schedule, added_ms=())
    new_rules_only = replace(new_schedule, added_ms=(), skipped_ms=())
    date_limit = new_schedule.date_limit
    inherited, replaced = set[int](), set[int]()
    old_skips_ms = sorted(
        set(old_schedule.skipped_ms).intersection(
            new_schedule.skipped_ms or old_schedule.skipped_ms
        )
    )
    for index, skipped_ms in enumerate(old_skips_ms):
        start_ms, end_ms = get_day_bounds(skipped_ms, old_schedule.zone)
        # Reserve one entry for each remaining skip.
        free_count = max(date_limit - len(inherited) - len(old_skips_ms[index + 1 :]), 1)
        occurrences = new_rules_only.list_occurrences(
            max(start_ms - 1, now_ms), end_ms - 1, free_count + 1
        )
        if len(occurrences) > free_count or old_rules_only.list_occurrences(
            start_ms - 1, end_ms - 1, 1
        ):
            occurrences = new_rules_only.list_occurrences(
                max(skipped_ms - 1, now_ms), skipped_ms, 1
            )
        if occurrences:
            inherited.update(occurrences)
            replaced.add(skipped_ms)
    if not inherited:
        return new_schedule
    # A moved occurrence is stored as a skipped date and an added one.
    moved_ms = [
        ms for ms in old_schedule.added_ms if ms > now_ms and ms <= (new_schedule.until_ms or ms)
    ]
    added = set(new_schedule.added_ms or (() if new_schedule.skipped_ms else moved_ms))
    skipped = (set(new_schedule.skipped_ms) - replaced | inherited) - added
    return replace(
        new_schedule, added_ms=tuple(sorted(added)), skipped_ms=tuple(sorted(skipped))
    ).validate()


def drop_oldest_past_dates(schedule: Schedule, now_ms: int) -> Schedule:
    """Drop the oldest past dates until one more skipped and one more added date fit the limit.

    Newer past dates are retained: a machine that was offline needs them to compute missed runs.
    """
    retained_count = schedule.date_limit - 1

    def drop_excess(dates_ms: tuple[int, ...]) -> tuple[int, ...]:
        past_count = sum(ms <= now_ms for ms in dates_ms)
        return dates_ms[min(past_count, max(len(dates_ms) - retained_count, 0)) :]

    return replace(
        schedule,
        added_ms=drop_excess(schedule.added_ms),
        skipped_ms=drop_excess(schedule.skipped_ms),
    )
