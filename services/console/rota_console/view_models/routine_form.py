"""Converts a routine to the editor's form values, and a submitted form to a `Draft`."""

from collections.abc import Mapping

from rota.action import get_action
from rota.errors import BadInputError
from rota.v1.routine_pb2 import Routine
from rota.v1.schedule_pb2 import Draft, Listing, Minutes, Texts
from rota_console.web import forms
from rota_console.web.forms import FormField

# The error message for an empty action field, by routine kind.
_EMPTY_ACTION_ERRORS = {
    "prompt": "Write what the agent is to be asked.",
    "run": "Write the command to run.",
    "notify": "Write the message to send.",
}


def _split_lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


_LISTING_FIELDS = {
    "when": FormField("when_text", str, str),
    "zone": forms.build_line_field("zone"),
}
_ROUTINE_FIELDS = {
    **{name: forms.build_line_field(name) for name in ("title", "location", "model", "lock_group")},
    **{name: forms.build_line_field(name) for name in ("missed", "report")},
    **{name: forms.build_text_field(name) for name in (*_EMPTY_ACTION_ERRORS, "description")},
    **{name: forms.build_checkbox_field(name) for name in ("fresh", "brief", "all_day")},
    **{
        name: forms.build_duration_field(f"{name}_ms")
        for name in ("timeout", "max_late", "duration")
    },
    "max_cost": forms.build_cost_field("max_cost_usd"),
    "checks": FormField("checks", "\n".join, lambda text: Texts(values=_split_lines(text))),
    "attendees": FormField("attendees", ", ".join, lambda text: Texts(values=_split_list(text))),
    "remind": FormField(
        "remind_min",
        lambda minutes: ", ".join(map(str, minutes)),
        lambda text: Minutes(values=map(forms.parse_integer, _split_list(text))),
    ),
}
_DRAFT_FIELDS = {
    **_ROUTINE_FIELDS,
    **{name: forms.build_line_field(name) for name in ("when", "zone", "until")},
    "watch": FormField("watch", str, _split_lines),
}


def get_routine_kind(routine: Routine) -> str:
    return get_action(routine).value or "event"


def get_blank_values() -> dict[str, str]:
    return dict.fromkeys(_DRAFT_FIELDS, "") | {"missed": "latest"}


def get_form_values(listing: Listing) -> dict[str, str]:
    routine = listing.standing.newest.routine
    return (
        get_blank_values()
        | forms.format_values(_LISTING_FIELDS, listing)
        | forms.format_values(_ROUTINE_FIELDS, routine)
    )


def parse_draft(form: Mapping[str, str]) -> Draft:
    """Return a draft of the changed fields in `form`, ignoring those of other routine kinds."""
    kind = form.get("kind", "")
    if kind in _EMPTY_ACTION_ERRORS:
        if not form.get(kind, "").strip():
            raise BadInputError(_EMPTY_ACTION_ERRORS[kind], field=kind)
        # Setting one action clears the others.
        fields = {
            name: field for name, field in _DRAFT_FIELDS.items() if name not in _EMPTY_ACTION_ERRORS
        }
        if kind != "notify":
            del fields["brief"]
        return Draft(**forms.parse_changed_values(fields | {kind: _DRAFT_FIELDS[kind]}, form))
    cleared_values = dict.fromkeys((*_EMPTY_ACTION_ERRORS, "checks", "watch", "brief"), "")
    return Draft(**forms.parse_changed_values(_DRAFT_FIELDS, {**form, **cleared_values}))
