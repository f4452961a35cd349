"""The tool's descriptions and argument schema."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rota.errors import BadInputError

ReadAction = Literal["list", "today", "show", "runs", "history"]
WriteAction = Literal["add", "edit", "remove", "pause", "resume", "skip", "undo"]
READ_ACTIONS: tuple[str, ...] = get_args(ReadAction)
WRITE_ACTIONS: tuple[str, ...] = get_args(WriteAction)

INSTRUCTIONS = (
    "This session has a calendar of routines, shared with its owner. For anything that should "
    'happen later or repeatedly ("do that every morning", "remind me", "keep an eye on"), use the '
    "schedule tool, not cron or a loop: its routines outlast this conversation, and the owner can "
    "see them."
)
READ_ONLY_DESCRIPTION = """\
Read this session's calendar of routines: list, today, show, runs, history. The owner has made it \
read-only for you, so ask the owner for any change."""
DESCRIPTION = """\
Your own calendar of routines, shared with the owner, who is told of every change. Use it for \
anything agreed to happen later or repeatedly. List first: edit a routine rather than add its twin.

A routine has `when` and one action. `prompt` wakes you, which costs money. `run` (a command) \
and `notify` (a message to the owner) cost nothing: prefer them when no thought is needed. With no \
action it is a plain event.

If a prompt only matters when something has changed, give it `watch` or `checks`. They run first, \
and you are woken, with the diff, only if their output differs from the last time. So the output \
must be stable: no clock times, relative dates ("3 hours ago"), counters or unsorted lists. Run a \
check twice yourself before saving it. Write a prompt that stands alone: this conversation may be \
forgotten by then.

After a write, tell the owner what the answer says was saved: the rule in words, the next time, \
the most it can cost, and any advice. If the answer is a `request`, nothing has changed yet and \
only the owner can approve it: say so, and do not retry."""


class ReadArguments(BaseModel):
    """The arguments that are offered to a read-only session."""

    model_config = ConfigDict(extra="forbid")

    action: ReadAction | WriteAction = Field(alias="action")
    routine: str = Field(
        "", alias="routine", description="An existing routine: its id, or its title."
    )
    all: bool = Field(
        False, alias="all", description="For list: also finished and removed routines."
    )
    days: int = Field(
        1, alias="days", ge=1, le=100, description="For today: how many days to show."
    )
    limit: int = Field(
        0,
        alias="limit",
        ge=1,
        le=500,
        description="The most items to list. For runs and history: the newest 20.",
    )
    offset: int = Field(
        0, alias="offset", ge=0, le=10**6, description="Items to skip, to get the next page."
    )
    text_offset: int = Field(
        0, alias="text_offset", ge=0, description="Where to continue a long text that was cut."
    )
    run_id: str = Field(
        "", alias="run_id", description="For runs: one run, with its diff and whole reply."
    )


class RoutineFields(BaseModel):
    """The arguments of `add` and `edit`. An edit leaves omitted fields unchanged."""

    title: str = Field("", alias="title", description="A short name, unique in the calendar.")
    when: str = Field(
        "",
        alias="when",
        description='"in 20m", "tomorrow 9am", "2027-03-28 08:00", "daily at 8:00 and 20:00", '
        '"weekdays at 9", "every 2h", five-field cron, or an RRULE. At most once a minute.',
    )
    tz: str = Field("", alias="tz", description="An IANA zone. Leave out for the owner's.")
    until: str = Field("", alias="until", description="The last date on which it is due.")
    prompt: str = Field("", alias="prompt", description="What you are asked when woken.")
    run: str = Field(
        "", alias="run", description="A shell command, run in your directory without a model."
    )
    notify: str = Field(
        "", alias="notify", description="A message sent to the owner without a model."
    )
    checks: list[str] = Field(
        [],
        alias="checks",
        description="One-line shell commands with stable output, run in your directory, such as "
        '"git log -5 --oneline". One that fails wakes nobody. Replaces the list.',
    )
    watch: list[str] = Field(
        [],
        alias="watch",
        description="Ready, stable checks: git[:REMOTE[#BRANCH]], prs[:OWNER/REPO], "
        "issues[:OWNER/REPO], github[:OWNER/REPO] (both), url:URL, feed:URL, files[:PATH]. "
        "Options may follow a URL, quoted as in a shell: --ignore REGEX (lines), --encoding NAME, "
        "--header 'Name: {SECRET_NAME}'; for url: also --selector CSS, --json-path JMESPATH, "
        "--links, --ignore-order.",
    )
    max_cost: float = Field(
        1, alias="max_cost", description="Dollars for one wake. Default 1, at least 0.05."
    )
    timeout: str = Field(
        "", alias="timeout", description='For one run, as "90s" or "1h". Default 10m.'
    )
    missed: Literal["latest", "skip", "all"] = Field(
        "latest",
        alias="missed",
        description="Which occurrences to make up after downtime. Default latest.",
    )
    max_late: str = Field("", alias="max_late", description='Never start later than this, as "1h".')
    lock_group: str = Field(
        "", alias="lock_group", description="Routines of one group never run at once."
    )
    report: Literal["always", "failure", "never"] = Field(
        "always",
        alias="report",
        description="When the owner is sent the result. Default always; for run, failure.",
    )
    fresh: bool = Field(
        False, alias="fresh", description="A new conversation for each wake, which is cheaper."
    )
    model: str = Field(
        "", alias="model", description="The model to wake. Leave out for the usual one."
    )
    description: str = Field("", alias="description")
    location: str = Field("", alias="location")
    attendees: list[str] = Field(
        [], alias="attendees", description="Email addresses. The owner must approve."
    )
    duration: str = Field("", alias="duration", description='Of an event, as "45m".')
    all_day: bool = Field(False, alias="all_day")
    remind: list[str] = Field(
        [], alias="remind", description='Reminders before an event, as ["30m", "1d"].'
    )


class ToolArguments(RoutineFields, ReadArguments):
    occurrence: str = Field(
        "", alias="occurrence", description="For skip: its time or date. Default: the next."
    )
    move_to: str = Field(
        "", alias="move_to", description="For skip: run that occurrence at this time instead."
    )
    token: str = Field(
        "", alias="token", description="For undo: `undo` from a write of the last ten minutes."
    )

    def get_routine_fields(self) -> dict[str, Any]:
        return self.model_dump(
            include=set(RoutineFields.model_fields), exclude_unset=True, by_alias=True
        )


def build_input_schema(*, writable: bool) -> dict[str, Any]:
    model = ToolArguments if writable else ReadArguments
    # Defaults are omitted: a model tends to send them, which in an edit overwrites stored values.
    properties = {
        name: {
            key: value for key, value in property_schema.items() if key not in ("title", "default")
        }
        for name, property_schema in model.model_json_schema()["properties"].items()
    }
    properties["action"] = {
        "type": "string",
        "enum": [*READ_ACTIONS, *(WRITE_ACTIONS if writable else ())],
    }
    return {
        "type": "object",
        "properties": properties,
        "required": ["action"],
        "additionalProperties": False,
    }


def parse_arguments(raw_arguments: dict[str, Any]) -> ToolArguments:
    """Validate `raw_arguments`. Nulls are dropped, since some models send them for unset fields."""
    try:
        return ToolArguments(
            **{name: value for name, value in raw_arguments.items() if value is not None}
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        field, message = str(first_error["loc"][0])[:50], f"{first_error['msg']}."
        if field == "action":
            message = f"Choose from: {', '.join(READ_ACTIONS + WRITE_ACTIONS)}."
        elif first_error["type"] == "extra_forbidden":
            names = ", ".join(
                str(field_info.alias) for field_info in ToolArguments.model_fields.values()
            )
            message = f"There is no such argument. There are: {names}."
        raise BadInputError(message, field=field) from None
