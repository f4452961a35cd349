"""Fault injection. Each fault clears automatically after a random duration."""

from tests.simulation.loop import DAY, HOUR, MINUTE, SECOND, sleep_ms

DOWNTIMES_MS = (20 * SECOND, 10 * MINUTE, 90 * MINUTE, 9 * HOUR, 4 * DAY)
CLOCK_SKEWS_MS = (5 * SECOND, 3 * MINUTE, 25 * MINUTE, HOUR, 7 * HOUR, 3 * DAY, 365 * DAY)
OUTAGE_DURATIONS_MS = {
    "quota": (20 * MINUTE, 2 * HOUR, 6 * HOUR),
    "login": (30 * MINUTE, 3 * HOUR),
    "checks": (2 * MINUTE, 40 * MINUTE),
    "cage": (3 * MINUTE, 25 * MINUTE),
}
MAX_DOWNTIME_MS = max(DOWNTIMES_MS)


class FaultInjector:
    """Starts random faults, at most one of each type per machine at a time."""

    def __init__(self, simulation):
        self._simulation, self._rng = simulation, simulation.create_rng("mishaps")
        weights = {
            self._schedule_crash: 8,
            self._restart_runner: 1,
            self._inject_power_failure: 1,
            self._suspend_machine: 3,
            self._inject_clock_skew: 3,
            self._inject_full_disk: 1,
            self._inject_partition: 2,
            self._inject_frame_faults: 1,
            self._inject_outage: 4,
            self._inject_notifier_outage: 2,
        }
        # Each seed nearly disables some fault types, so that rare types sometimes dominate.
        self._weights = {
            fault: weight * self._rng.choice((0, 1, 1, 2)) + 0.01
            for fault, weight in weights.items()
        }
        self._active_faults = set()

    def inject_random_fault(self):
        rng, machines = self._rng, list(self._simulation.machines.values())
        [fault] = rng.choices(list(self._weights), list(self._weights.values()))
        [machine] = rng.choices(machines, [4 if machine.sessions else 1 for machine in machines])
        if (fault, machine) not in self._active_faults:
            self._simulation.driver.start_task(self._run_exclusively(fault, machine))

    def cancel_pending_crashes(self):
        for machine in self._simulation.machines.values():
            for process in filter(None, (machine.sync, machine.runner)):
                process.crash_countdown = 0

    async def _run_exclusively(self, fault, machine):
        self._active_faults.add((fault, machine))
        await fault(machine)
        self._active_faults.remove((fault, machine))

    async def _schedule_crash(self, machine):
        if process := self._rng.choice((machine.sync, machine.runner, machine.runner)):
            process.crash_countdown = self._rng.randint(1, 16)

    async def _restart_runner(self, machine):
        if machine.is_awake:
            self._simulation.log_event(f"{machine.name}'s runner is told to stop")
            machine.stop_runner()

    async def _inject_power_failure(self, machine):
        await self._apply_temporary_fault(
            DOWNTIMES_MS, f"{machine.name} is off", "power failures", machine.set_power, False
        )

    async def _suspend_machine(self, machine):
        # A laptop often loses its network before it suspends, and resumes before it reconnects.
        if is_offline := self._rng.random() < 0.5:
            self._start_outage("notifier", machine.name, 30 * MINUTE)
            await sleep_ms(20 * MINUTE)
        await self._apply_temporary_fault(
            DOWNTIMES_MS, f"{machine.name} sleeps", "suspends", machine.set_awake, False
        )
        if is_offline:
            self._start_outage("notifier", machine.name, 30 * SECOND)

    async def _inject_full_disk(self, machine):
        description = f"{machine.name}'s disk is full"
        await self._apply_temporary_fault(
            (15 * SECOND, 4 * MINUTE), description, "full disks", machine.set_disk_full, True
        )

    async def _inject_clock_skew(self, machine):
        skew_ms = self._rng.choice(CLOCK_SKEWS_MS) * self._rng.choice((-1, 1))
        description = f"{machine.name}'s clock is out by {skew_ms // 1000} s"
        await self._apply_temporary_fault(
            DOWNTIMES_MS[:4], description, "clock skews", machine.set_clock_skew, skew_ms, 0
        )

    async def _inject_partition(self, machine):
        links = [link for link in self._simulation.network.links if machine in link.machines]
        links = self._rng.choice((links, [self._rng.choice(links)]))

        def set_partitioned(is_partitioned):
            for link in links:
                link.is_partitioned = is_partitioned
                link.refresh()

        description = f"no route on {', '.join(link.name for link in links)}"
        await self._apply_temporary_fault(
            DOWNTIMES_MS, description, "partitions", set_partitioned, True
        )

    async def _inject_frame_faults(self, machine):
        def set_fault_probability(probability):
            self._simulation.network.fault_probability = probability

        await self._apply_temporary_fault(
            DOWNTIMES_MS[1:3],
            "frames go astray",
            "frame fault periods",
            set_fault_probability,
            0.3,
            0,
        )

    async def _inject_outage(self, machine):
        resource = self._rng.choice(list(OUTAGE_DURATIONS_MS))
        for session, _ in machine.sessions:
            self._start_outage(resource, session, self._rng.choice(OUTAGE_DURATIONS_MS[resource]))

    async def _inject_notifier_outage(self, machine):
        self._start_outage("notifier", machine.name, self._rng.choice((MINUTE, HOUR, 4 * HOUR)))

    def _start_outage(self, resource, scope, duration_ms):
        simulation = self._simulation
        simulation.log_event(
            f"{scope}: no {resource} for {duration_ms // 1000} s", counter="outages"
        )
        simulation.environment.outage_end_ms[resource, scope] = (
            simulation.scheduler.now_ms + duration_ms
        )

    async def _apply_temporary_fault(
        self, durations_ms, description, counter, set_state, fault_value, normal_value=None
    ):
        self._simulation.log_event(description, counter=counter)
        set_state(fault_value)
        await sleep_ms(self._rng.choice(durations_ms) * self._rng.uniform(0.5, 1))
        self._simulation.log_event(f"no longer: {description}")
        set_state(not fault_value if normal_value is None else normal_value)
