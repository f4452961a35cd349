"""Sync's schedule logic in one process, with real keys, a real store and a manual clock."""

from uuid import uuid4

from rota.calendar.entries import builders
from rota.model import Policy, WritePolicy
from rota.v1.owner_pb2 import NoticeActionRequest
from rota.v1.schedule_pb2 import ApplyRequest, UndoRequest
from rota_sync.api.components import SyncComponents
from rota_sync.routines.resolver import OWNER, Caller
from tests.support.nodes import add_session, create_owner_node, open_node
from tests.support.times import parse_ms

ZONE = "Europe/Prague"
# A Monday.
START_TIME = "2027-01-04T07:00:00+01:00"


def put_change(routine="", *, session="", **draft):
    """Build a `Change` dictionary from `Draft` fields, wrapping list values."""
    for field in {"checks", "attendees", "remind_min"} & draft.keys():
        draft[field] = {"values": draft[field]}
    return {"session": session, "routine": routine, "put": draft}


def create_change(title, when="daily at 08:00", **draft):
    return put_change(title=title, when=when, **draft)


class ScheduleClient:
    """Calls the coordinator as the session named `session`, or as the owner if it is None."""

    def __init__(self, harness, session=None):
        self._harness, self._session = harness, session

    @property
    def caller(self):
        fleet = self._harness.node.fleet
        return Caller(fleet.get_local_session(self._session)) if self._session else OWNER

    def apply(self, *changes, **options):
        request = ApplyRequest(**{"request_id": str(uuid4()), "changes": changes} | options)
        return self._harness.coordinator.apply(self.caller, request)

    def add_routine(self, title, when="daily at 08:00", **draft):
        return self.apply(create_change(title, when, **draft), confirmed=True).results[0]

    def edit_routine(self, routine, **draft):
        return self.apply(put_change(routine, **draft)).results[0]

    def undo(self, token, **options):
        return self._harness.coordinator.undo(self.caller, UndoRequest(token=token, **options))


class SyncHarness:
    """An owner device with one session, "garden"."""

    def __init__(self, directory, *, cage="bwrap", **policy):
        self.now_ms = parse_ms(START_TIME)
        self._directory = directory
        self._attach_node(create_owner_node(directory, clock=lambda: self.now_ms))
        self.owner = ScheduleClient(self)
        self.session = self.add_session("garden", cage=cage, **policy)

    def _attach_node(self, node):
        self.node, self.components = node, SyncComponents(node)
        self.resolver, self.writer = self.components.resolver, self.components.writer
        self.coordinator = self.components.coordinator
        self.inbox_actions = self.components.inbox_actions

    def add_session(self, name, *, cage="bwrap", writes="free", **policy):
        add_session(self.node, name, Policy(zone=ZONE, writes=WritePolicy(writes), **policy), cage)
        return ScheduleClient(self, name)

    def restart(self):
        self.close()
        self._attach_node(open_node(self._directory / "laptop", lambda: self.now_ms))

    def close(self):
        self.node.store.close()

    def advance_clock(self, **duration):
        unit_ms = {"seconds": 1_000, "minutes": 60_000, "hours": 3_600_000, "days": 86_400_000}
        self.now_ms += sum(round(count * unit_ms[unit]) for unit, count in duration.items())

    @property
    def calendar(self):
        return self.resolver.resolve_calendar(OWNER, "garden")

    @property
    def entry_count(self):
        return self.node.store.last_seq

    def get_routine_state(self, name):
        return self.resolver.resolve_routine(OWNER, "", name).routine_state

    def list_titles(self):
        routine_states = self.calendar.view.routines.values()
        return sorted(
            routine_state.routine.title
            for routine_state in routine_states
            if not routine_state.routine.removed
        )

    def list_notices(self, *, include_closed=False):
        return self.components.inbox.list_notices("", include_closed=include_closed)

    def approve(self, notice, *, confirmed=True):
        return self.inbox_actions.approve(NoticeActionRequest(notice=notice, confirmed=confirmed))

    def revert(self, notice, **options):
        return self.inbox_actions.revert(NoticeActionRequest(notice=notice, **options))

    def sign_as_session(self, *new_drafts):
        """Sign and append `new_drafts` with the session's key, bypassing the coordinator."""
        log = self.calendar.log
        signer = self.node.keyring.create_session_signer(log)
        entries = [signer.sign(draft, self.now_ms) for draft in new_drafts]
        self.node.replica.append_entries({log: entries})
        return entries

    def record_runs(self, *runs):
        self.sign_as_session(
            *(builders.build_run_summary(run, self.calendar.log.id) for run in runs)
        )
