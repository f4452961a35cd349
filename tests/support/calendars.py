"""An in-memory calendar with real keys, signatures, admission and a `CalendarView`."""

from hashlib import sha256

from rota.calendar import CalendarView, EntryDraft, EntrySigner, TrustAnchors, check_admission
from rota.calendar.entries import builders
from rota.calendar.entries.ids import compute_entry_id
from rota.model import Routine
from rota.recurrence.scala_codec import from_event_time
from rota.scala import SigningKey, Stamp

# Monday 4 January 2027, 08:00 UTC.
NOW_MS = 1_799_049_600_000
DAY_MS = 86_400_000


def derive_key(name):
    """Return a deterministic signing key derived from `name`."""
    return SigningKey(sha256(f"rota test key {name}".encode()).digest())


def build_daily_schedule(start_ms=NOW_MS + DAY_MS, zone="UTC"):
    return from_event_time(start_ms, {"freq": "daily", "interval": 1}, {}, zone)


def build_routine(routine_id="routine", **values):
    """Return a valid daily routine, with a prompt unless `values` sets another action."""
    action = {} if values.keys() & {"run", "notify"} else {"prompt": "Summarise."}
    return Routine(
        **{"id": routine_id, "title": routine_id, "schedule": build_daily_schedule()}
        | action
        | values
    )


class InMemoryCalendar:
    """A calendar created by `owner` and joined by `session`, as after `rota session add`."""

    def __init__(self, calendar_id="calendar-b", name="garden", *, joined=True):
        self.id = calendar_id
        self.now_ms = NOW_MS
        self.owner = derive_key("owner")
        self.session = derive_key(f"session of {calendar_id}")
        self.ticket = derive_key(f"ticket of {calendar_id}")
        self.anchors = TrustAnchors(
            self.id, self.owner.address, self.session.address, Stamp(NOW_MS, 0), name
        )
        self.view = CalendarView(self.anchors)
        # All received entries in arrival order, and the rejection reasons by entry id.
        self.log = []
        self.rejections = {}
        # The `ViewDelta` of the last admitted entry.
        self.delta = None
        self.write_as_owner(builders.build_calendar_creation(self.id, name))
        self.write_as_owner(builders.build_invite(self.ticket.address))
        if joined:
            self.write_as_session(builders.build_claim(self.id, self.ticket, self.session.address))

    @property
    def admitted_entries(self):
        return [entry for entry in self.log if check_admission(entry, self.anchors) is None]

    def receive(self, entry):
        self.log.append(entry)
        if rejection := check_admission(entry, self.anchors):
            self.rejections[entry.id] = rejection
        else:
            self.delta = self.view.add([entry])
        return entry

    def sign(self, signing_key, draft):
        """Stamp and sign `draft` without delivering it, and advance the clock by one second."""
        entry_signer = EntrySigner(
            self.id,
            signing_key,
            by_owner=signing_key is self.owner,
            highest_stamp=self.view.highest_stamp,
        )
        entry = entry_signer.sign(draft, self.now_ms)
        self.now_ms += 1000
        return entry

    def write_as_owner(self, draft):
        return self.receive(self.sign(self.owner, draft))

    def write_as_session(self, draft):
        return self.receive(self.sign(self.session, draft))

    def build_put(self, routine_id="routine", **values):
        """Return a draft that saves `build_routine(routine_id, **values)`."""
        return builders.build_put(build_routine(routine_id, **values), self.anchors)

    def sign_with_stamp(self, signing_key, draft, stamp):
        """Sign `draft` with a valid id and an arbitrary `stamp`, without delivering it."""
        draft, stamp = EntryDraft(*draft), Stamp(*stamp)
        identifier = compute_entry_id(self.id, self.now_ms, signing_key.address, stamp, *draft)
        return signing_key.sign(identifier, draft.type, stamp, draft.payload)

    def sign_as_app(self, draft, *, signing_key=None, wall=None, identifier=None):
        """Sign `draft` with a Scala app's id format and clock, without delivering it."""
        self.now_ms += 1000
        entry_type, payload = draft
        stamp = Stamp(self.now_ms if wall is None else wall, 0)
        identifier = identifier or f"{self.now_ms:x}-4513-4b0e-9aad-82d0d6b3627d"
        return (signing_key or self.owner).sign(identifier, entry_type, stamp, payload)

    def get_runnable_routines(self):
        """Return the routines that a runner would start, by id."""
        if self.view.refusal_reason:
            return {}
        return {
            routine_id: routine_state.routine
            for routine_id, routine_state in self.view.routines.items()
            if routine_state.enabled
        }

    def export_log(self):
        """Return the log in the format that `rota inspect` reads."""
        return {"calId": self.id, "log": [entry.to_json() for entry in self.log]}
