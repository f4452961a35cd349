"""Parse cron expressions into rules, with the semantics of Debian's cron."""

import re

from rota.recurrence.parsing.dates import MONTH, WEEKDAY
from rota.recurrence.rule import WORKDAYS, Freq, Rule, Weekday, make_schedule_error
from rota.recurrence.zones import EPOCH
from rota.text import format_excerpt

CRON_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}

# A list of all sixty minutes takes 170 characters.
_MAX_CHARS = 600
# Sunday is 7 at the end of a range, unless the range also starts on Sunday.
_TO_SUNDAY = re.compile(r"(?<!sun)(?<!0)-sun")
_FIELD = rf"(?:[\d*?,/#lw+-]|{MONTH}|{WEEKDAY})+"
_CRON_PATTERN = re.compile(rf"[\d*?,/-]+ [\d*?,/-]+(?: {_FIELD}){{3,5}}")


def is_cron_like(text: str) -> bool:
    """Return whether normalized `text` has the form of a cron expression, valid or not."""
    return text.startswith("@") or bool(_CRON_PATTERN.fullmatch(text)) or "*" in text


def parse_cron_rules(
    expression: str, *, seconds: str = "0", either_day: bool | None = None
) -> list[Rule]:
    """Return the rules of a five-field `expression`, or of a macro such as @daily.

    If both day fields are restricted, either may match, unless one starts with `*`. Pass
    `either_day` to override this for schedulers with other semantics.
    """
    from cronsim import CronSim, CronSimError

    text = expression.strip().lower()
    if text.startswith("@") and text not in CRON_MACROS:
        raise make_schedule_error(
            f"{format_excerpt(text)} is not a time. Use one of {', '.join(CRON_MACROS)}."
        )
    abbreviated = re.sub(rf"{MONTH}|{WEEKDAY}", lambda name: name[0][:3], text[:_MAX_CHARS])
    fields = CRON_MACROS.get(text, abbreviated).replace("?", "*").split()
    if len(fields) != 5 or len(text) > _MAX_CHARS:
        seconds_hint = " Schedulers disagree on where seconds go; write 'every 30s'." * (
            len(fields) == 6
        )
        raise make_schedule_error(
            f"Cron takes five fields (minute, hour, day, month, weekday), and "
            f"{format_excerpt(expression)} has {len(fields)}.{seconds_hint}"
        )
    minute, hour, day, month, weekday = fields
    if either_day is None:
        either_day = not (day.startswith("*") or weekday.startswith("*"))
    try:
        # Days are parsed without months, so that rule validation reports an impossible date.
        cron = CronSim(
            f"{seconds} {minute} {hour} * {month} {_TO_SUNDAY.sub('-7', weekday)}", EPOCH
        )
        days = CronSim(f"0 0 {day} * *", EPOCH).days
    except CronSimError as error:
        raise make_schedule_error(
            f"{error} in the cron expression {format_excerpt(expression)}. "
            "The fields are minute 0-59, hour 0-23, day 1-31, month 1-12 and weekday 0-7."
        ) from None
    daily_rule = Rule(
        Freq.DAILY,
        months=tuple(sorted(cron.months)) if len(cron.months) < 12 else (),
        hours=tuple(sorted(cron.hours)),
        minutes=tuple(sorted(cron.minutes)),
        seconds=tuple(sorted(cron.seconds)),
    )
    weekdays = {
        Weekday((item - 1) % 7)
        if isinstance(item, int)
        else Weekday((item[0] - 1) % 7, max(item[1], -1))
        for item in cron.weekdays
    }
    by_weekday = () if weekdays >= {*map(Weekday, range(7))} else tuple(sorted(weekdays))
    if CronSim.LAST_WEEKDAY in days:
        if len(days) > 1 or by_weekday or len(cron.hours) * len(cron.minutes) > 1:
            raise make_schedule_error(
                "Cron's LW is supported only alone, at one time of day, with * as weekday."
            )
        return [daily_rule._replace(freq=Freq.MONTHLY, weekdays=WORKDAYS, positions=(-1,))]
    by_date = () if days >= {*range(1, 32)} else tuple(sorted(max(day, -1) for day in days))
    if not either_day or "*" in (day, weekday):
        return [restrict_to_days(daily_rule, by_date, by_weekday)]
    if not (by_date and by_weekday):
        return [daily_rule]
    return [restrict_to_days(daily_rule, by_date, ()), restrict_to_days(daily_rule, (), by_weekday)]


def check_steps(expression: str) -> None:
    """Reject a step larger than its field's range, such as `*/90`, which cron runs hourly."""
    sizes = (60, "minutes", "hour"), (24, "hours", "day"), (31, "days", "month")
    for field, (size, units, period_name) in zip(expression.split(), sizes, strict=False):
        if (step := re.fullmatch(r"\*/(\d+)", field)) and int(step[1]) > size:
            raise make_schedule_error(
                f"Cron's steps begin again each {period_name}, so {field} is due every "
                f"{period_name}. Write 'every {step[1]} {units}'."
            )


def restrict_to_days(rule: Rule, monthdays: tuple[int, ...], weekdays: tuple[Weekday, ...]) -> Rule:
    """Restrict the daily `rule` to `monthdays` and `weekdays`, and set the matching frequency."""
    if monthdays or any(weekday.nth for weekday in weekdays):
        freq = Freq.YEARLY if len(rule.months) == 1 else Freq.MONTHLY
    else:
        freq = Freq.WEEKLY if weekdays else Freq.DAILY
    return rule._replace(freq=freq, monthdays=monthdays, weekdays=weekdays)
