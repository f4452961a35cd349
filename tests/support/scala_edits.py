"""Simulates the events that Scala's phone and desktop apps create and edit."""

from rota.calendar.entries.routine_codec import to_event
from rota.calendar.entries.routine_schema import build_schema
from rota.scala import Stamp
from tests.support.calendars import build_routine

PHONE_PRESERVED_KEYS = {
    "id",
    "title",
    "startTime",
    "endTime",
    "description",
    "location",
    "url",
    "allDay",
}
PHONE_PRESERVED_KEYS |= {"reminderMin", "recur", "fields", "attachments"}


def simulate_phone_edit(event):
    return {key: value for key, value in event.items() if key in PHONE_PRESERVED_KEYS}


def simulate_desktop_edit(event):
    unset = {"number": 0, "bool": False}
    values = {
        field["key"]: event["fields"].get(field["key"], unset.get(field["type"], ""))
        for field in build_schema("garden@calendar-b")
    }
    recur = event.get("recur") and {
        key: value for key, value in event["recur"].items() if key in ("freq", "interval", "until")
    }
    return event | {"fields": values, "recur": recur}


def receive_owner_app_event(harness, title):
    event = to_event(build_routine(title, run="make"), "")
    signer, stamp = harness.node.identity.owner.signer, Stamp(harness.now_ms + 60_000, 0)
    entry = signer.sign(f"app-{title}", "event.put", stamp, event)
    harness.node.replica.receive_entries(harness.calendar.log, [entry.to_json()], source=object())
