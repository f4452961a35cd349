"""Links between real replicators that delay, reorder, duplicate and drop frames, or disconnect."""

from rota.errors import StorageError
from rota_sync.mesh.replication_state import STATUS_INTERVAL_MS

RECONNECT_DELAY_S = 20


class SimulatedNetwork:
    def __init__(self, simulation):
        self.links = []
        self.fault_probability = 0.0
        """The probability that a batch of frames is shuffled and dropped, delayed or duplicated."""
        self._simulation = simulation

    def add_link(self, first_machine, second_machine):
        self.links.append(SimulatedLink(self._simulation, first_machine, second_machine))
        self.refresh_links()

    def refresh_links(self):
        for link in self.links:
            link.refresh()


class SimulatedLink:
    def __init__(self, simulation, first_machine, second_machine):
        self.simulation, self.machines = simulation, (first_machine, second_machine)
        self.name = f"{first_machine.name}-{second_machine.name}"
        self.is_partitioned = False
        # Independent of `is_partitioned`, which a fault may clear concurrently.
        self.disconnection_count = 0
        self._endpoints = ()
        self._rngs = [
            simulation.create_rng(f"{self.name} {machine.name}") for machine in self.machines
        ]

    def refresh(self):
        has_route = not (self.is_partitioned or self.disconnection_count)
        can_connect = has_route and all(
            machine.sync and machine.is_awake for machine in self.machines
        )
        if can_connect and not self._endpoints:
            first_machine, second_machine = self.machines
            self._endpoints = (
                _LinkEndpoint(self, first_machine, second_machine, self._rngs[0]),
                _LinkEndpoint(self, second_machine, first_machine, self._rngs[1]),
            )
            self._endpoints[0].other, self._endpoints[1].other = self._endpoints[::-1]
        elif not can_connect:
            self._disconnect()

    def reset_connection(self):
        self._disconnect()
        self.simulation.driver.call_later(RECONNECT_DELAY_S, self.refresh)

    def _disconnect(self):
        for endpoint in self._endpoints:
            endpoint.close()
        self._endpoints = ()


class _LinkEndpoint:
    def __init__(self, link, machine, other_machine, rng):
        self._link, self._sync, self._rng = link, machine.sync, rng
        self._node, self._is_open = self._sync.node, True
        self._send_handle = self._timer = None
        self._resend_until_ms = 0
        other_id = other_machine.identity.machine_id
        self._peer = self._node.replicator.attach_peer(
            can_replicate=lambda log_id: self._node.fleet.can_replicate(other_id, log_id),
            on_ready=self._schedule_send,
        )
        self._schedule_send()

    def close(self):
        self._is_open = False
        self._node.replicator.detach_peer(self._peer)

    def _get_uptime_ms(self):
        return self._sync.uptime.now_us // 1000

    def _schedule_send(self):
        if not self._send_handle:
            self._send_handle = self._sync.call_later(
                self._rng.uniform(0.001, 0.3), self._send_pending_frames
            )

    def _send_pending_frames(self):
        self._send_handle = None
        if self._timer:
            self._timer.cancel()
        try:
            while self._is_open and (batches := self._peer.poll_frames(self._get_uptime_ms())):
                for batch in batches:
                    self._transmit_frames(*batch)
        except StorageError:
            self._link.reset_connection()
        # Synchronized peers resend a status every 5 minutes. Simulate that only after a fault.
        if self._is_open and (
            not self._peer.is_in_sync or self._get_uptime_ms() < self._resend_until_ms
        ):
            wait_ms = max(self._peer.due_ms - self._get_uptime_ms(), 0)
            self._timer = self._sync.call_later(wait_ms / 1000, self._schedule_send)

    def _transmit_frames(self, log_id, frames):
        rng, delays_s = self._rng, [self._rng.uniform(0.005, 0.05)]
        if rng.random() < self._link.simulation.network.fault_probability:
            self._resend_until_ms = self._get_uptime_ms() + STATUS_INTERVAL_MS
            rng.shuffle(frames)
            long_delay_s = rng.uniform(0.1, 120)
            delays_s = rng.choice(([], [long_delay_s], [*delays_s, long_delay_s]))
        for delay_s in delays_s:
            self.other._sync.call_later(delay_s, self.other._receive_frames, log_id, frames)

    def _receive_frames(self, log_id, frames):
        try:
            if self._is_open:
                self._peer.receive_frames(log_id, frames, self._get_uptime_ms())
        except StorageError:
            self._link.reset_connection()
