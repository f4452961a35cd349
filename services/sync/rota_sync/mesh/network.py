"""Tracks the open mesh connections and routes sealed calls over them."""

import asyncio
import logging
from collections.abc import AsyncIterable, Awaitable, Callable

from rota.errors import StorageError
from rota.v1.mesh_pb2 import Packet, SealedCall
from rota_sync.fleet.state import FleetMachine
from rota_sync.fleet.writer import FleetWriter
from rota_sync.mesh.connection import MeshConnection
from rota_sync.mesh.replicator import Replicator
from rota_sync.mesh.sealed_calls import SealedCallHandler
from rota_sync.storage.replica import LogChangeEvent

logger = logging.getLogger(__name__)


class MeshNetwork:
    """Owns at most one connection per machine, and derives reachability from the connections."""

    def __init__(
        self, writer: FleetWriter, replicator: Replicator, call_handler: SealedCallHandler
    ) -> None:
        self._writer = writer
        self._fleet = writer.fleet
        self._replicator = replicator
        self._call_handler = call_handler
        self._connections: dict[str, MeshConnection] = {}
        self._reachable_ids: set[str] = set()
        self._last_contact_ms = self._fleet.replica.store.read_contact_times()
        self._subscribers: list[Callable[[], None]] = []
        # By machine id: why the last attempt to dial it failed.
        self.dial_errors: dict[str, str] = {}
        self._fleet.replica.subscribe(self._handle_log_change)

    def subscribe(self, subscriber: Callable[[], None]) -> Callable[[], None]:
        """Call `subscriber` when connections or machines change. Returns an unsubscriber."""
        self._subscribers.append(subscriber)
        return lambda: self._subscribers.remove(subscriber)

    async def wait_until_disconnected(self, machine_id: str | None = None) -> None:
        """Wait until `machine_id` is disconnected or, if it is None, until all machines are."""
        change_event = asyncio.Event()
        unsubscribe = self.subscribe(change_event.set)
        try:
            while self._connections if machine_id is None else self.is_connected(machine_id):
                change_event.clear()
                await change_event.wait()
        finally:
            unsubscribe()

    async def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        await self.wait_until_disconnected()

    def is_connected(self, machine_id: str) -> bool:
        return machine_id in self._connections

    def is_reachable(self, machine: FleetMachine) -> bool:
        """Return whether `machine` is local, connected, or connected through a relay."""
        return machine.is_local or machine.id in self._reachable_ids

    def get_last_contact_ms(self, machine: FleetMachine) -> int:
        """Return when `machine` was last reachable, in epoch milliseconds, or 0 if never."""
        if self.is_reachable(machine):
            return self._fleet.replica.clock()
        return self._last_contact_ms.get(machine.id, 0)

    def is_in_sync(self, machine: FleetMachine) -> bool:
        """Return whether `machine` is known to have every entry that it should replicate."""
        if machine.is_local:
            return True
        if connection := self._connections.get(machine.id):
            return connection.is_in_sync
        if machine.is_full_replica:
            return bool((route := self._find_route(machine.id)) and route.is_in_sync)
        is_delivery_known = self._fleet.local_machine.is_full_replica and bool(
            machine.signer_address
        )
        return is_delivery_known and not self.count_undelivered(machine)

    def count_undelivered(self, machine: FleetMachine) -> int:
        """Count the owner's entries whose delivery to the sessions of `machine` is unconfirmed."""
        sessions = (session for session in self._fleet.sessions if session.machine.id == machine.id)
        return sum(
            len(calendar.list_undelivered_ids())
            for session in sessions
            if (calendar := self._fleet.find_calendar(session))
        )

    def can_connect(self, machine_id: str) -> bool:
        """Return whether `machine_id`, already authenticated by certificate, may connect."""
        fleet = self._fleet
        return machine_id != fleet.local_machine.id and fleet.can_replicate(
            machine_id, fleet.log.id
        )

    def get_removal_entry(self, machine_id: str) -> bytes:
        return self._fleet.get_removal_entry(machine_id)

    def receive_removal_entry(self, encoded_entry: bytes) -> None:
        self._writer.receive_removal_entry(encoded_entry)

    async def run_connection(
        self,
        machine_id: str,
        incoming_packets: AsyncIterable[Packet],
        send: Callable[[Packet], Awaitable[None]],
        *,
        is_outbound: bool,
    ) -> None:
        """Replicate and exchange calls with `machine_id` until the stream closes."""
        while self._replicator.index_next_batch():
            await asyncio.sleep(0)
        existing_connection = self._connections.get(machine_id)
        # After simultaneous dials, both sides keep the stream that the lower machine id opened.
        is_preferred = is_outbound == (self._fleet.local_machine.id < machine_id)
        if (
            existing_connection
            and existing_connection.is_outbound != is_outbound
            and not is_preferred
        ):
            return
        if existing_connection:
            existing_connection.close()
        connection = MeshConnection(self, self._replicator, machine_id, is_outbound=is_outbound)
        self._connections[machine_id] = connection
        self.dial_errors.pop(machine_id, None)
        logger.info("mesh.connected", extra={"machine": machine_id})
        self.refresh_routes()
        try:
            await connection.run(incoming_packets, send)
        finally:
            if self._connections.get(machine_id) is connection:
                del self._connections[machine_id]
                logger.info("mesh.disconnected", extra={"machine": machine_id})
                self.refresh_routes()

    async def send_call(self, machine_id: str, ciphertext: bytes) -> bytes:
        """Send a sealed call to `machine_id`. Returns the encrypted response, or b"" on failure."""
        route = self._find_route(machine_id)
        return await route.call(machine_id, ciphertext) if route else b""

    async def handle_call(self, call: SealedCall) -> bytes:
        if call.machine_id == self._fleet.local_machine.id:
            return await self._call_handler.handle_call(call.box)
        # Relay only over a direct connection to the destination, which prevents routing loops.
        target_connection = self._connections.get(call.machine_id)
        if target_connection and self._fleet.local_machine.is_full_replica:
            return await target_connection.call(call.machine_id, call.box)
        return b""

    def can_replicate(self, machine_id: str, log_id: str) -> bool:
        return self._fleet.can_replicate(machine_id, log_id)

    def list_relay_targets(self) -> list[str]:
        return sorted(self._connections) if self._fleet.local_machine.is_full_replica else []

    def refresh_routes(self) -> None:
        reachable_ids = {
            machine.id
            for machine in self._fleet.machines
            if not machine.is_local and self._find_route(machine.id)
        }
        if changed_ids := reachable_ids ^ self._reachable_ids:
            self._reachable_ids = reachable_ids
            self._record_contact(changed_ids)
        for connection in self._connections.values():
            connection.wake_writer()
        for subscriber in list(self._subscribers):
            subscriber()

    def _find_route(self, machine_id: str) -> MeshConnection | None:
        if direct_connection := self._connections.get(machine_id):
            return direct_connection
        for connection in self._connections.values():
            relay = self._fleet.log.machines.get(connection.machine_id)
            if relay and relay.is_full_replica and machine_id in connection.relay_targets:
                return connection
        return None

    def _record_contact(self, machine_ids: set[str]) -> None:
        now_ms = self._fleet.replica.clock()
        self._last_contact_ms |= dict.fromkeys(machine_ids, now_ms)
        try:
            self._fleet.replica.store.set_contact_times(machine_ids, now_ms)
        except StorageError as error:
            logger.error("contact.unsaved", extra={"reason": str(error)})

    def _handle_log_change(self, event: LogChangeEvent) -> None:
        if event.log is self._fleet.log:
            for connection in self._connections.values():
                if not self.can_connect(connection.machine_id):
                    connection.close()
            self.refresh_routes()
