"""Helpers that configure a machine's bridge and populate its calendars."""

import json
import os
from contextlib import ExitStack, contextmanager

from rota.v1 import bridge_pb2, fleet_pb2, owner_pb2
from rota.v1.bridge_pb2_grpc import BridgeAdminStub, BridgeStub
from rota_sync.identity import MachineIdentity
from tests.support.fake_scala_app import FakeScalaApp
from tests.support.ports import find_free_address
from tests.support.transports import FakeLoamNode, FakeWakuNode
from tests.support.waiting import wait_until


def get_admin_stub(machine):
    return BridgeAdminStub(machine.get_channel(machine.home.get_service_socket("bridge")))


def get_bridge_stub(machine):
    return BridgeStub(machine.get_channel(machine.home.get_sync_socket("bridge")))


def configure_component(machine, component_name, **settings):
    """Configure a component of a running bridge, or disable it if `settings` is empty."""
    request_settings = {component_name: settings} if settings else {}
    return get_admin_stub(machine).Configure(
        bridge_pb2.ConfigureBridgeRequest(component=component_name, settings=request_settings)
    )


def get_component_status(machine, name):
    status = get_admin_stub(machine).GetStatus(
        bridge_pb2.GetBridgeStatusRequest(), wait_for_ready=True
    )
    return next(component for component in status.parts if component.name == name)


def create_owner_phone(owner):
    """Return a fake Scala app that signs with the owner's key."""
    return FakeScalaApp(MachineIdentity.load(owner.home.get_state_directory("sync")).owner.signer)


def get_join_link(owner, session):
    return owner.fleet.GetLink(fleet_pb2.GetLinkRequest(session=session)).url


def export_entries(machine, session):
    """Return the entries of the calendar of `session` on `machine`, by id."""
    chunks = machine.owner.ExportLog(owner_pb2.ExportLogRequest(session=session))
    log = json.loads(b"".join(chunk.json for chunk in chunks))["log"]
    return {entry["id"]: entry for entry in log}


def write_history(phone, replica, event, entry_count, *, routine_count=100):
    """Make `entry_count` edits on `phone`, across `routine_count` paused copies of `event`."""
    prefix, fields = os.urandom(4).hex(), event["fields"] | {"enabled": False}
    for index in range(entry_count):
        name = f"{prefix}-{index % routine_count}"
        phone.edit_event(replica, event, id=name, title=name, description=str(index), fields=fields)


def populate_calendar(machine, owner, session, entry_count):
    """Add `entry_count` owner-signed entries to a calendar through sync's bridge socket."""
    routine = owner.add_routine(
        session, f"model {os.urandom(4).hex()}", prompt="Look.", enabled=False
    )
    phone, frames = create_owner_phone(owner), []
    replica = phone.join(get_join_link(owner, session))
    replica.entries = export_entries(owner, session)
    phone.send = lambda topic, frame: frames.append(frame)
    write_history(phone, replica, replica.get_event(routine), entry_count)
    incoming_frames = {"calendar_id": owner.get_session(session).calendar_id, "frames": frames}
    list(
        get_bridge_stub(machine).ExchangeFrames(
            iter([bridge_pb2.ExchangeFramesRequest(received=[incoming_frames])])
        )
    )


def run_catch_up(phone, replica, is_done, timeout_s=600):
    def poll_catch_up():
        phone.start_catch_up_if_idle(replica)
        return is_done()

    wait_until(poll_catch_up, "the phone to catch up", timeout_s=timeout_s)


@contextmanager
def connect_phone(transport, bridge_machine, phone, rate=100_000):
    """Connect `phone` to the bridge over `transport` ("loam" or "waku") during the block."""
    with ExitStack() as stack:
        if transport == "loam":
            node, address = stack.enter_context(FakeLoamNode(phone)), find_free_address()
            configure_component(bridge_machine, "loam", listen=address, peers=[node.address])
            node.connect(address)
        else:
            node = stack.enter_context(FakeWakuNode(phone))
            configure_component(bridge_machine, "waku", url=node.url, rate=rate)
            for topic in phone.replicas:
                node.wait_for_topic(topic)
        stack.callback(configure_component, bridge_machine, transport)
        yield node
