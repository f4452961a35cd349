"""Tokenization: rewrite a phrase to canonical, space-separated tokens for the clause grammar.

Synonyms, number words and verbal clock times are normalized. Unknown words are left unchanged.
"""

import re
from collections.abc import Callable

from rota.recurrence.date_names import DAY_NAMES, MONTH_NAMES, format_ordinal
from rota.recurrence.parsing.dates import DAYS, MONTHS

DAY_TOKENS = tuple(name[:3].lower() for name in DAY_NAMES)
MONTH_TOKENS = tuple(name[:3].lower() for name in MONTH_NAMES)
DAY = f"(?:{'|'.join(DAY_TOKENS)})"
MONTH = f"(?:{'|'.join(MONTH_TOKENS)})"
ORDINAL = r"\d{1,3}(?:st|nd|rd|th)"

_CARDINAL_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINAL_WORDS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth "
    "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_TENS = {word: 10 * value for value, word in enumerate(_TENS_WORDS.split(), start=2)}
_CARDINALS = {word: value for value, word in enumerate(_CARDINAL_WORDS.split())} | _TENS
_ORDINALS = {word: n for n, word in enumerate(_ORDINAL_WORDS.split(), 1)} | {"thirtieth": 30}

# Canonical tokens, each with the words and word sequences that it replaces.
_SPELLINGS = {
    "": "please|pls|plz|kindly|thanks|thank you|thx|sharp|exactly|precisely|promptly|on the dot|"
    "about|around|approximately|approx|roughly|ish|or so|just|single|always|regularly|local time|"
    "my time|local|calendar|straight|in a row|consecutive|in total|total|going forward|"
    "from now on|until further notice|indefinitely|forever|onwards|onward|ok|okay|for me|"
    "round the clock|around the clock|24/7|all day|all day long|throughout the day|"
    "year round|all year round|if possible|both|"
    "including weekends|weekends included|even on weekends|"
    "if you can|maybe|ideally|preferably|say|like|would be great",
    "every": "each|each and every|all",
    "every other": "every alternate|alternate|alternating|every alternating",
    "every hour": "hourly|on an hourly basis",
    "every minute": "minutely",
    "every 30 minute": "half hourly",
    "every day": "daily|on a daily basis|every day of the month|every day of the year|"
    "everyday|7 days a week|seven days a week|every day of the week|"
    "all days of the week|all week",
    "every night": "nightly",
    "every week": "weekly|on a weekly basis",
    "every fortnight": "fortnightly",
    "every month": "monthly|on a monthly basis",
    "every quarter": "quarterly|once a quarter|once per quarter",
    "every year": "yearly|annually|annual",
    "45 minute": "three quarters of an hour",
    "week from today": "week today",
    "week from tomorrow": "week tomorrow",
    "every 6 month": "half yearly",
    "2 time a year": "semiannually|semi annually",
    "2 time a month": "semimonthly|semi monthly",
    "biweekly": "bi weekly",
    "bimonthly": "bi monthly",
    "2 time": "twice",
    "3 time": "thrice",
    "once": "one time|1 time only|one off|one shot|only once",
    "time": "times|occurrences|occurrence|runs|repetitions|reminders",
    "second": "seconds|sec|secs",
    "minute": "minutes|min|mins",
    "hour": "hours|hr|hrs",
    "day": "days",
    "week": "weeks|wk|wks",
    "fortnight": "fortnights",
    "month": "months|mo|mos",
    "quarter": "quarters",
    "year": "years|yr|yrs",
    "a": "an|per",
    "2": "a couple of|a couple|couple of|couple",
    "weekday": "weekdays|week day|week days|workday|workdays|work day|work days|working day|"
    "working days|business day|business days|wkdays|during the week|during the work week|"
    "during the workweek|during the working week|day of the work week|day of the working week",
    "weekday nights": "weeknight|weeknights|week night|week nights",
    "weekend": "weekends|weekend day|weekend days|wknd|wknds",
    "mon to fri": "m to f",
    "mon wed fri": "mwf|m/w/f",
    "tue thu": "tth|t/th|tu/th",
    "tomorrow": "tmr|tmrw|tmw|tomorow|tommorow|tommorrow|2moro",
    "tonight": "tonite",
    "same time": "the same time|this time|this same time",
    "today": "later today",
    "this": "later this",
    "coming": "upcoming|this coming|this upcoming|the coming",
    "now": "right now|immediately|right away|asap|straight away",
    "noon": "midday|mid day|12 noon|12:00 noon|twelve noon|noontime|high noon",
    "midnight": "12 midnight|12:00 midnight|twelve midnight",
    "o'clock": "oclock|o clock",
    "last": "final|very last",
    "2nd to last": "penultimate|next to last",
    "and": "&|plus|as well as|and also|also|and again|again",
    "then": "and then|after that|and after that|thereafter",
    "through": "thru|up to and including|until and including|through to|through until",
    "until": "till|til|'til|untill|up to|up until|up till",
    "starting": "beginning|begin|begins|start|starts|commencing|effective|as of|as from",
    "ending": "end|ends|stop|stops|stopping|finishing|but stop",
    "except": "but not|excluding|except for|apart from|other than|skip|skipping|not|"
    "but never|never|but skip|with the exception of|besides|but",
    ",": "but only",
    "in": "during|throughout",
    "last day of": "end of|ending of",
    "1st day of": "start of|beginning of",
    "last day of the month": "month end|monthend|eom",
    "last day of the quarter": "quarter end",
    "last day of the year": "year end",
    "last day of every month": "every month end",
    "last day of every quarter": "every quarter end",
    "dec 25": "christmas|christmas day|xmas",
    "dec 24": "christmas eve",
    "dec 31": "new year's eve|new years eve",
    "jan 1": "new year's day|new years day",
    "oct 31": "halloween",
    "feb 14": "valentine's day|valentines day",
}
SYNONYMS = (
    {word: token for token, words in _SPELLINGS.items() for word in words.split("|")}
    | {word: MONTH_TOKENS[number - 1] for word, number in MONTHS.items()}
    | {f"{name.lower()}{s}": f"{name[:3].lower()}s" for name in DAY_NAMES for s in ("s", "'s")}
    | {word: DAY_TOKENS[number] for word, number in DAYS.items()}
)
NUMBER_WORDS = {*_CARDINALS, *_ORDINALS}
_MAX_SYNONYM_WORDS = 6

# The request around a schedule, as in "could you remind me ...".
_PREAMBLE = re.compile(
    r"^(?:(?:hey|hi|please|just|(?:can|could|would|will) (?:you|we)|let's|i'd like|i would like|"
    r"i want|i need|you to|to be reminded|a reminder|(?:it|this) to(?: me)?|"
    r"it should|make it|set it(?: up)?"
    r"(?: for| to)?|set(?: up)? a reminder(?: for)?|schedule(?: it| this)?(?: for| to)?|"
    r"(?:remind|ping|notify|tell|alert|nudge|message|text|email|update|wake) (?:me|us)(?: up)?|"
    r"let me know|have|should|repeat (?:it|this)(?= every)|"
    r"check in|check back|check|run|do|send|fire|trigger|go|again|it|that|"
    r"this(?= (?:every|each|at|on|in|once|twice|daily|weekly|monthly|hourly|tomorrow|today|next))"
    r")[ ,:]+)+"
)
_NUMERIC_DATE = re.compile(r"\d{4}-\w{1,9}-\d\d?|\d\d?-\w{1,9}-(?:\d\d|\d{4})|\d\d?-[a-z]{3}")
_HOUR = r"(?:1[0-2]|0?[1-9])"
_DAY_NUMBER = r"\d\d?(?:st|nd|rd|th)?"


def _format_relative_clock(match: re.Match[str]) -> str:
    """Return `7:30` for `half past 7`, and `11:45am` for `quarter to noon`."""
    minutes = {"half": 30, "quarter": 15}.get(match["amount"]) or int(match["amount"])
    base = {"noon": "12pm", "midnight": "12am"}.get(match["base"], match["base"])
    hour, suffix = int(base.rstrip("apm")), base.lstrip("0123456789")
    if match["direction"] in ("to", "until", "before"):
        if hour == 12 and suffix:
            suffix = "am" if suffix == "pm" else "pm"
        hour, minutes = (hour - 1) % 24 or 12, 60 - minutes
    return f"at {hour}:{minutes:02}{suffix}"


def _repeat_month(match: re.Match[str]) -> str:
    """Return `mar 1 and mar 15` for `mar 1 and 15`."""
    return re.sub(r"(?<= )(?:the )?(?=\d)(?<!the )", f"{match[1]} ", match[0])[4:]


_BASE_HOUR = r"(?P<base>\d\d?(?:[ap]m)?|noon|midnight)"
# Applied in order to whole tokens. The first item is a substring that any match contains, which
# avoids compiling most patterns for most phrases.
_REWRITES: tuple[tuple[str, str, str | Callable[[re.Match[str]], str]], ...] = (
    ("second", rf"(?:(?<=the )|(?<={MONTH} ))second", "2nd"),
    (
        "second",
        rf"(?<!\d )second(?= (?:{DAY}s?|day|week|weekday|month|year|hour|of|last|to last|"
        rf"(?:and|,) (?:{ORDINAL}|last))\b)",
        "2nd",
    ),
    ("o'clock", r"(\d\d?(?::\d\d)?) o'clock", r"at \1"),
    ("at ", rf"at ({_HOUR}) ([0-5]\d(?: ?[ap]m)?)(?! (?:time|{MONTH}))", r"at \1:\2"),
    ("m", r"(\d[\d:.]*) ([ap]m)", r"\1\2"),
    ("", rf"({_HOUR}(?::\d\d)?)([ap])", r"\1\2m"),
    ("m", rf"({_HOUR})([0-5]\d)([ap]m)", r"\1:\2\3"),
    ("at ", r"at (\d)([0-5]\d)", r"at \1:\2"),
    ("hour", r"(?<=at )(\d\d):?(\d\d) hour", r"\1:\2"),
    ("and a quarter", r"(\d+) and a quarter hour", r"\1.25 hour"),
    ("hour", r"(?:a )?quarter (?:of a )?hour", "15 minute"),
    ("and a quarter", r"hour and a quarter", "hour and 15 minute"),
    ("half", r"(\d+) and a half (minute|hour|day)", r"\1.5 \2"),
    ("half", r"(?:a )?half (?:a )?hour", "30 minute"),
    ("half", r"(?:a )?half (?:a )?year", "6 month"),
    ("half", r"(\d+) (minute|hour|day) and a half", r"\1.5 \2"),
    ("half", r"(?:a )?(minute|hour|day) and a half", r"1.5 \1"),
    ("half", rf"half ({_HOUR}(?:[ap]m)?)", r"half past \1"),
    (
        "",
        r"(?:at )?(?:a )?(?P<amount>half|quarter|[1-5]?\d(?= minute| past| after)|"
        r"(?<=at )(?:5|10|20|25))(?: minute)?(?<!every \d minute)(?<!every \d\d minute) "
        rf"(?P<direction>past|after|to|before) (?:at )?{_BASE_HOUR}",
        _format_relative_clock,
    ),
    ("in the ", rf"({_HOUR}(?:[:.]\d\d)?) in the (?:early )?(?:morning|am)", r"\1am"),
    ("in the ", r"((?:12|[1-7])(?:[:.]\d\d)?) in the (?:afternoon|pm)", r"\1pm"),
    ("", r"((?:[6-9]|1[01])(?:[:.]\d\d)?) at night|((?:[4-9]|1[01])(?:[:.]\d\d)?) in the evening",
     r"\1\2pm"),
    ("1st", r"1st ([2-9]|1\d) (day|weekday)",
     lambda m: f"1st to {format_ordinal(int(m[1]))} {m[2]}"),
    ("last", r"last ([2-9]|1\d) (day|weekday)",
     lambda m: f"{format_ordinal(int(m[1]))} to last to last {m[2]}"),
    ("hour", r"(?:at )?([1-5]\d|[1-9])(?: minute)? (?:to|before)(?: the hour|(?= every hour)|$)",
     lambda m: f"at :{60 - int(m[1]):02}"),
    ("by ", r"by(?= (?:\d[\d:.]*[ap]m|\d\d?:\d\d|noon))", "at"),
    ("week on", rf"(?<!every )(?<!once )(?<!time )(?<!day )a week on(?= {DAY}(?: |$))",
     "a week from"),
    ("week", rf"^(tomorrow|{DAY}) week", r"a week from \1"),
    ("same time", r"(?:at )?same time next (week|month|year)$", r"in 1 \1"),
    ("at at", r"at at", "at"),
    (" at ", r"(from|between|to|through|until) at", r"\1"),
    (",", rf"({DAY}) ,(?= (?:the )?(?:\d\d?(?:st|nd|rd|th)|\d\d? {MONTH}|{MONTH} \d|\d+[-/]|next))"
     rf"(?!(?: (?:the|and|,|to|last|{ORDINAL}))+ {DAY})", r"\1"),
    ("and", rf"({MONTH}) {_DAY_NUMBER}(?: , {_DAY_NUMBER})*(?: ,)? and (?:the )?{_DAY_NUMBER}"
     rf"(?! (?:of|{MONTH}|time))", _repeat_month),
    ("", rf"({MONTH}) ({_DAY_NUMBER}) (to|through) ({_DAY_NUMBER})(?! (?:of )?{MONTH})",
     r"\1 \2 \3 \1 \4"),
    ("", rf"(?<!{MONTH} )(?<!at )({_DAY_NUMBER}) (to|through) (?:the )?({_DAY_NUMBER}) (?:of )?"
     rf"({MONTH})(?! \d\d?(?: |$))", r"\1 \4 \2 \3 \4"),
)  # fmt: skip


def _split_word(word: str) -> str:
    """Split at hyphens and slashes, which join ranges, lists and compound words."""
    if word in SYNONYMS or _NUMERIC_DATE.fullmatch(word):
        return word
    parts = word.split("-")
    if len(parts) == 2:
        is_range = all(
            part[:1].isdigit() or part in DAYS or part in MONTHS
            or part.removesuffix("s") in DAYS or part in ("noon", "midnight", "m", "f", "am", "pm")
            for part in parts
        )  # fmt: skip
        if is_range or not any(parts):
            return " to ".join(parts)
    if len(parts) > 1 and all(parts):
        word = " ".join(parts)
    return word if re.fullmatch(r"[\d/]+|\d+/\w+/\d+", word) else word.replace("/", " and ")


def _replace_synonyms(words: list[str]) -> list[str]:
    tokens: list[str] = []
    index = 0
    while index < len(words):
        candidates = (words[index : index + n] for n in range(_MAX_SYNONYM_WORDS, 0, -1))
        source = next(
            (candidate for candidate in candidates if " ".join(candidate) in SYNONYMS), None
        )
        tokens += SYNONYMS[" ".join(source)].split() if source else [words[index]]
        index += len(source) if source else 1
    return tokens


def _replace_number_words(words: list[str]) -> list[str]:
    tokens: list[str] = []
    for previous, word in zip(["", *words], words, strict=False):
        value = _CARDINALS.get(word, _ORDINALS.get(word))
        if value is not None and previous in _TENS and 0 < value < 10:
            head, colon, tens = tokens.pop().rpartition(":")
            value += int(tens) if tens.isdigit() else 0
            tokens.append(
                head + colon + (format_ordinal(value) if word in _ORDINALS else f"{value}")
            )
        elif value is None or word == "second":  # "second" is also a unit; _REWRITES decides
            tokens.append(word)
        elif word in _ORDINALS:
            tokens.append(format_ordinal(value))
        elif previous == "oh" and len(tokens) > 1 and tokens[-2].isdigit():
            tokens[-2:] = [f"{tokens[-2]}:{value:02}"]
        elif 10 <= value < 60 and 1 <= _CARDINALS.get(previous, 0) <= 12:
            tokens[-1] += f":{value}"
        else:
            tokens.append(str(value))
    return tokens


def tokenize_phrase(text: str) -> str:
    """Return the canonical tokens of the normalized phrase `text`, joined by single spaces."""
    text = _PREAMBLE.sub("", text)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)?", r"\1-\2-\3 \4:\5:\6", text)
    text = re.sub(r"(?<=\d)[t_](?=\d{1,2}:)|(?<=\d):$|(?<=[a-z]): |(?<=\d)ish\b", " ", text)
    text = re.sub(r"\b(\d\d?)\. (\d\d?)\.(?: (?=\d{4}))?", r"\1.\2.", text)
    text = re.sub(r"(?<=:\d\d:\d\d),(?=\d)", ".", text)
    text = re.sub(r"(?<=[a-z])\.(?= |$)|[!?()\[\]~\"]", " ", text)
    text = re.sub(r"([,;&])", r" \1 ", text).replace("@", " at ")
    text = re.sub(r"\b(\d+) ?x\b|\bx ?(\d+)\b", r"\1\2 time", text)
    words = " ".join(map(_split_word, text.split())).split()
    text = " ".join(_replace_number_words(_replace_synonyms(words)))
    for required, pattern, replacement in _REWRITES:
        if required in text:
            text = re.sub(rf"(?<![^ ])(?:{pattern})(?![^ ])", replacement, text)
    return text
