"""One session's part of a simulation history, with the queries that the invariant checks share."""

import re
from itertools import groupby

from tests.simulation.calendars import ReferenceCalendar
from tests.simulation.history import PROPAGATION_DELAY_MS
from tests.simulation.loop import DAY, HOUR
from tests.simulation.rules import expand_occurrences, to_local_time

# Work this recent at the end may still be pending, for example because of quiet hours.
PENDING_GRACE_MS = DAY
OUTCOMES = {"ok", "unchanged", "failed", "inconclusive", "deferred", "interrupted", "skipped"}
RUN_REQUEST_TTL_MS = HOUR // 4


class ObservedSession:
    """The entries, runs, executions and notifications of `session` in `history`."""

    def __init__(self, history, session):
        self.history, self.session = history, session
        self.machine_history = history.machine_histories[session.machine]
        self.entries = history.get_host_entries(session)
        self.calendar = ReferenceCalendar(self.entries)
        self.runs = {run["id"]: run for run in history.runs if run["session"] == session.name}
        self.all_executions = [
            execution for execution in history.executions if execution.session == session.name
        ]
        self.executions = [
            execution for execution in self.all_executions if execution.run_id in self.runs
        ]
        self.actions = [execution for execution in self.executions if execution.kind != "check"]
        self.notifications = [
            message for message in history.notifications if message.machine == session.machine
        ]
        self.checked_occurrence_count = 0

    def iter_required_periods(self, timeline):
        """Yield each state that the runner must have received, with the windows it had to run."""
        machine_history, end_ms = self.machine_history, self.history.end_ms
        for state, from_ms, to_ms in _iter_schedule_periods(timeline, end_ms - PENDING_GRACE_MS):
            intervals = machine_history.list_stable_intervals(
                from_ms + PROPAGATION_DELAY_MS, to_ms - PROPAGATION_DELAY_MS
            )
            if not (state.is_enabled and intervals):
                continue
            # A state applies from its write until the write of the next state the runner received.
            seen_ms = intervals[0][0]
            clock_range = machine_history.get_clock_range(from_ms, seen_ms)
            is_plausible = all(
                _is_write_time_plausible(version, from_ms)
                for version in timeline.get_values_between(from_ms + 1, seen_ms)
            )
            lower_ms = (
                from_ms if is_plausible and clock_range == (from_ms, seen_ms) else clock_range[1]
            )
            # Times before the true write are not missed when a slow clock jumps over them.
            lower_ms = max(lower_ms, from_ms)
            later_ms = self.get_received_by_ms(to_ms)
            successors = [
                successor for at_ms, successor in timeline.changes if to_ms <= at_ms <= later_ms
            ]
            upper_ms = min(
                [
                    machine_history.get_clock_range(to_ms, later_ms)[0],
                    *(successor.written_ms for successor in successors),
                ]
            )
            stable_windows = [
                (
                    machine_history.get_clock_ms(start_ms),
                    min(machine_history.get_clock_ms(stop_ms), upper_ms),
                )
                for start_ms, stop_ms in intervals
            ]
            yield state, [(lower_ms, upper_ms), *stable_windows]

    def get_recorded_due_times(self, series_key, due_times_ms):
        """Return the `due_times_ms` with a ledger row. A row covers `count` consecutive ones."""
        recorded_times_ms = set()
        for run in self.runs.values():
            if run["track"] == series_key and run["due_ms"] in due_times_ms:
                recorded_times_ms.update(
                    due_times_ms[: due_times_ms.index(run["due_ms"]) + 1][-run["count"] :]
                )
        return recorded_times_ms

    def was_due(self, execution):
        for state, from_ms, to_ms in _iter_schedule_periods(
            self.calendar.routines[execution.routine], execution.at_ms
        ):
            if state.is_enabled and from_ms <= execution.at_ms:
                until_ms = min(self.get_received_by_ms(to_ms), execution.at_ms)
                lower_ms, upper_ms = self.machine_history.get_clock_range(from_ms, until_ms)
                versions = self.calendar.routines[execution.routine].get_values_between(
                    from_ms + 1, until_ms
                )
                if (
                    min([lower_ms, *(version.rule_written_ms for version in versions)])
                    <= self.get_due_ms(execution)
                    <= upper_ms
                ):
                    return True
        return False

    def get_received_by_ms(self, stored_ms):
        """Return the latest time at which the runner received an entry stored at `stored_ms`."""
        end_ms = self.history.end_ms
        return next(
            iter(
                self.machine_history.list_stable_intervals(stored_ms + PROPAGATION_DELAY_MS, end_ms)
            ),
            (end_ms,),
        )[0]

    def is_digest(self, message):
        is_list = re.search(r"more notices of|messages from", message.title)
        return bool(is_list) and self.session.name in message.title + message.body

    def sort_executions_by_routine(self):
        return sorted(self.executions, key=lambda execution: execution.routine)

    def list_possible_values(self, timeline, execution):
        """Return the values of `timeline` that the runner may have used for `execution`."""
        return timeline.get_values_between(
            self.machine_history.get_synced_until_ms(execution.at_ms), execution.at_ms
        )

    def get_earliest_claim_ms(self, execution):
        waited_ms = abs(execution.clock_ms - self.runs[execution.run_id]["started_ms"])
        return self.machine_history.get_synced_until_ms(execution.at_ms - waited_ms)

    def is_near_dst_transition(self, execution):
        """Return whether a UTC offset change within an hour makes quiet hours ambiguous."""
        local_times = (
            to_local_time(execution.clock_ms + offset_ms, self.session.zone)
            for offset_ms in (-HOUR, HOUR)
        )
        return len({local_time.utcoffset() for local_time in local_times}) > 1

    def get_due_ms(self, execution):
        return self.runs[execution.run_id]["due_ms"]

    def is_manual_run(self, execution):
        states = self.calendar.routines[execution.routine].get_values_between(0, execution.at_ms)
        return not any(
            self.get_due_ms(execution) in expand_occurrences(state.rule) for state in states
        )

    def list_run_requests(self, execution):
        """Return the run requests that were stored and unexpired when `execution` was claimed."""
        return [
            run_request
            for run_request in self.list_routine_entries(execution.routine, "rota.order")
            if run_request.at_ms <= execution.at_ms
            and self.get_due_ms(execution) < run_request.written_ms + RUN_REQUEST_TTL_MS
        ]

    def list_routine_entries(self, routine, entry_type):
        return [
            entry
            for entry in self.entries
            if entry.type == entry_type and entry.payload["routine"] == routine
        ]


def _iter_schedule_periods(timeline, end_ms):
    """Yield (state, from_ms, to_ms) for each change of the rule or of the enabled flag."""
    groups = groupby(timeline.changes, lambda change: (change[1].rule, change[1].is_enabled))
    first_changes = [next(group) for _, group in groups]
    end_times_ms = [at_ms for at_ms, _ in first_changes[1:]] + [end_ms]
    for (from_ms, state), to_ms in zip(first_changes, end_times_ms, strict=True):
        yield state, from_ms, to_ms


def _is_write_time_plausible(state, arrived_ms):
    """Return whether `state.written_ms` is close enough to `arrived_ms` for the runner to use."""
    return arrived_ms - 20 * DAY < state.written_ms <= arrived_ms
