"""An in-process fleet of two owner devices and an agent machine, with manual replication."""

import asyncio
import itertools
from uuid import uuid4

from rota.model import NoticeKind, Policy
from rota.scala import Stamp
from rota.v1.owner_pb2 import NoticeActionRequest, SetPolicyRequest
from rota.v1.schedule_pb2 import ApplyRequest
from rota_sync.api.components import SyncComponents
from rota_sync.fleet import grants
from rota_sync.fleet.records import MachineRole
from rota_sync.routines.resolver import OWNER, Caller
from tests.support import nodes
from tests.support.sync_harness import START_TIME, ZONE, create_change, put_change
from tests.support.times import parse_ms

TUESDAY, WEDNESDAY = parse_ms("2027-01-05T08:00:00+01:00"), parse_ms("2027-01-06T08:00:00+01:00")


class Device:
    """One machine's sync service, called as the owner or, on the agent machine, as its session."""

    def __init__(self, node):
        self.node, self.components = node, SyncComponents(node)
        self.resolver, self.coordinator = self.components.resolver, self.components.coordinator

    @property
    def calendar(self):
        return self.resolver.resolve_calendar(OWNER, "garden")

    def apply(self, *changes):
        fleet = self.node.fleet
        caller = OWNER if fleet.identity.owner else Caller(fleet.get_local_session("garden"))
        request = ApplyRequest(request_id=str(uuid4()), changes=changes, confirmed=True)
        return self.coordinator.apply(caller, request)

    def edit_routine(self, title, /, **draft):
        return self.apply(put_change(title, **draft))

    def skip_occurrence(self, title, occurrence, move_to=""):
        self.apply({"routine": title, "skip": {"occurrence": occurrence, "move_to": move_to}})

    def remove_routine(self, title):
        self.apply({"routine": title, "remove": True})

    def set_policy(self, **settings):
        request = SetPolicyRequest(session="garden", **settings)
        asyncio.run(self.components.policy_updater.set_policy(request))

    def revert(self, notice_id):
        inbox_actions = self.components.inbox_actions
        return inbox_actions.revert(NoticeActionRequest(notice=notice_id, confirmed=True))

    def get_routine_state(self, title):
        return self.resolver.resolve_routine(OWNER, "", title).routine_state

    def get_routine(self, title):
        return self.get_routine_state(title).routine

    def list_notices(self, kind=NoticeKind.CONFLICT):
        notices = self.components.inbox.list_notices("", include_closed=False)
        return [notice for notice in notices if notice.kind is kind]

    def list_conflicts(self):
        differences = (
            difference for notice in self.list_notices() for difference in notice.differences
        )
        return sorted(
            (difference.field, difference.before, difference.after) for difference in differences
        )


class FleetHarness:
    """Three devices that replicate only in `synchronize`. Each clock read advances one second."""

    def __init__(self, directory, *, cage="bwrap"):
        self.clock = itertools.count(parse_ms(START_TIME), 1000).__next__
        laptop = nodes.create_owner_node(directory, clock=self.clock)
        tablet = nodes.create_member_node(
            laptop, directory, "tablet", MachineRole.OWNER, clock=self.clock
        )
        server = nodes.create_member_node(laptop, directory, "server", clock=self.clock)
        self.devices = self.laptop, self.tablet, self.server = [
            Device(node) for node in (laptop, tablet, server)
        ]
        nodes.announce_session(server, "garden", cage)
        self.synchronize()
        grants.grant_schedule(
            laptop.fleet_writer, laptop.fleet.get_session("garden"), Policy(zone=ZONE)
        )
        self.laptop.apply(*(create_change(title, prompt="Look.") for title in "ABCD"))
        self.synchronize()

    def synchronize(self, *devices):
        pairs = itertools.combinations(devices or self.devices, 2)
        connections = [nodes.InMemoryLink(first.node, second.node) for first, second in pairs]
        # Reconciliation starts after a delay, and a new calendar needs a second round.
        for at_ms in (0, 2_000, 10_000):
            nodes.flush_links(*connections, at_ms=at_ms)
        for connection in connections:
            connection.disconnect()

    def move_to_new_calendar(self, device):
        grants.move_schedule(device.node.fleet_writer, device.node.fleet.get_session("garden"))

    def sign_app_edit(self, event):
        signer = self.laptop.node.identity.owner.signer
        return signer.sign(str(uuid4()), "event.put", Stamp(self.clock(), 0), event)

    def close(self):
        for device in self.devices:
            device.node.store.close()
