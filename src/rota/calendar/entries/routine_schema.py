"""The schema of a routine's custom fields, with the labels that the Scala apps display.

The desktop editor drops every value that is not declared here.
"""

from rota.model import MissedRunPolicy, ReportMode
from rota.recurrence import EVENT_FIELDS
from rota.scala import Payload

_FIELDS = (
    ("prompt", "Prompt (wakes the model)", "longtext"),
    ("run", "Command (runs without the model)", "longtext"),
    ("notify", "Message (sent to you)", "longtext"),
    ("checks", "Checks (one command a line)", "longtext"),
    ("enabled", "Enabled", "bool"),
    ("maxCost", "Most cost of a run, in dollars", "number"),
    ("timeoutMin", "Timeout, in minutes", "number"),
    *((key, label, "text") for key, label in EVENT_FIELDS.items()),
    ("missed", "Missed runs", "enum"),
    ("maxLateMin", "Most lateness, in minutes", "number"),
    ("lockGroup", "Lock group", "text"),
    ("report", "Send me the reply", "enum"),
    ("sendOutput", "With always, send a command's output too", "bool"),
    ("includeStderr", "A command's output includes standard error", "bool"),
    ("fresh", "New conversation for each wake", "bool"),
    ("model", "Model", "text"),
    ("brief", "Add the daily brief to the message", "bool"),
    ("attendees", "Attendees", "text"),
    ("remindMin", "Reminders from Rota, in minutes before", "text"),
    ("source", "Imported from", "text"),
    ("importState", "State of the last import (set by Rota)", "text"),
    ("removed", "Removed", "bool"),
)
_OPTIONS = {"missed": MissedRunPolicy, "report": ReportMode}


def build_schema(session_field: str) -> list[Payload]:
    field_definitions: list[Payload] = [
        {"key": "session", "label": "Session", "type": "enum", "options": [session_field]}
    ]
    for key, label, field_type in _FIELDS:
        field: Payload = {"key": key, "label": label, "type": field_type}
        if key in _OPTIONS:
            field["options"] = [option.value for option in _OPTIONS[key]]
        field_definitions.append(field)
    return field_definitions
