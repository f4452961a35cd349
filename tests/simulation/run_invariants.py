"""Invariants of runs. Each check takes an `ObservedSession` and yields a message per violation."""

from collections import Counter, defaultdict
from itertools import groupby

from tests.simulation.observed_session import OUTCOMES, PENDING_GRACE_MS
from tests.simulation.rules import expand_occurrences, to_local_time
from tests.simulation.skip_reasons import SkipReasonChecker

UNKNOWN = object()


def check_at_most_once(observed):
    """Each action has a durable claim, and is unique for its occurrence or run request."""
    for execution in observed.all_executions:
        if execution.run_id is None or (
            execution.kind != "check" and execution.run_id not in observed.runs
        ):
            yield (
                f"a {execution.kind} of {execution.routine} at "
                f"{execution.at_ms} has no run in the ledger"
            )
    action_counts = Counter(
        (execution.routine, observed.get_due_ms(execution)) for execution in observed.actions
    )
    for (routine, due_ms), count in action_counts.items():
        if count > 1:
            yield f"{routine} acted {count} times for {due_ms}"
    consumed_request_ids = set()
    for execution in sorted(
        filter(observed.is_manual_run, observed.actions), key=observed.get_due_ms
    ):
        run_requests = [
            run_request
            for run_request in observed.list_run_requests(execution)
            if run_request.id not in consumed_request_ids
        ]
        if run_requests:
            consumed_request_ids.add(
                min(run_requests, key=lambda run_request: run_request.written_ms).id
            )
        else:
            yield (f"run {execution.run_id} acted outside its schedule without its own run request")


def check_outcomes(observed):
    for run in observed.runs.values():
        is_recent = run["started_ms"] > observed.history.end_ms - PENDING_GRACE_MS
        if not (run["outcome"] in OUTCOMES and run["reason"]) and not is_recent:
            yield f"run {run['id']} is left {run['outcome']!r}, for reason {run['reason']!r}"
    for execution in observed.actions:
        run = observed.runs[execution.run_id]
        if (run["outcome"] == "ok" and not execution.succeeded) or run["outcome"] == "skipped":
            yield (
                f"run {execution.run_id} is {run['outcome']}, which "
                f"contradicts its {execution.kind}"
            )
    for routine, timeline in observed.calendar.routines.items():
        for state, windows in observed.iter_required_periods(timeline):
            for lead_ms in state.lead_times_ms:
                due_times_ms = [at_ms - lead_ms for at_ms in expand_occurrences(state.rule)]
                series_key = f"{routine} {lead_ms // 60_000}" if lead_ms else routine
                required_times_ms = {
                    time_ms
                    for time_ms in due_times_ms
                    if any(lower_ms < time_ms <= upper_ms for lower_ms, upper_ms in windows)
                }
                observed.checked_occurrence_count += len(required_times_ms)
                for due_ms in sorted(
                    required_times_ms - observed.get_recorded_due_times(series_key, due_times_ms)
                ):
                    yield f"{series_key} has no outcome for {due_ms}"


def check_skip_reasons(observed):
    for run in observed.runs.values():
        if (
            run["id"] in observed.history.skipped_ms
            and not SkipReasonChecker(
                observed.history, observed.session, observed.calendar, run
            ).is_reason_valid()
        ):
            yield f"run {run['id']} was skipped for a false reason: {run['reason']}"


def check_baselines(observed, *, detect_lost_changes):
    """A run acts if and only if its check output differs from that of the last ok run."""
    baselines, last_ms = {}, {}
    for (routine, run_id), executions in groupby(
        observed.sort_executions_by_routine(),
        lambda execution: (execution.routine, execution.run_id),
    ):
        *_, last_execution = executions = list(executions)
        check_outputs = [
            execution.text
            for execution in executions
            if execution.kind == "check" and execution.succeeded
        ]
        timeline, outcome = observed.calendar.routines[routine], observed.runs[run_id]["outcome"]
        # The runner may discard the baseline of a removed routine.
        if any(
            version.is_removed
            for version in timeline.get_values_between(
                last_ms.get(routine, 0), last_execution.at_ms
            )
        ):
            baselines[routine] = UNKNOWN
        last_ms[routine] = observed.machine_history.get_synced_until_ms(last_execution.at_ms)
        baseline, has_action = baselines.get(routine), last_execution.kind != "check"
        if not check_outputs:
            has_checks = all(
                state.has_checks
                for state in observed.list_possible_values(timeline, last_execution)
            )
            if has_action and has_checks and observed.session.is_caged and not detect_lost_changes:
                yield f"run {run_id} acted without a check output"
            continue
        check_output, is_baseline_known = check_outputs[-1], baseline is not UNKNOWN
        is_forced = observed.is_manual_run(last_execution) and any(
            run_request.payload["force"]
            for run_request in observed.list_run_requests(last_execution)
        )
        if not detect_lost_changes and has_action and check_output == baseline and not is_forced:
            yield f"run {run_id} acted, though its check output was still {check_output}"
        if detect_lost_changes and is_baseline_known and check_output != baseline:
            if outcome == "unchanged":
                yield f"run {run_id} is unchanged, though {baseline} became {check_output}"
            expected_lines = [f"+{check_output}", *[f"-{baseline}"] * bool(baseline)]
            if has_action and not all(line in last_execution.text for line in expected_lines):
                yield f"run {run_id} was not shown that {baseline} became {check_output}"
        if outcome == "ok":
            baselines[routine] = check_output


def check_caps(observed):
    wake_counts, spent_usd, runs = Counter(), Counter(), defaultdict(set)
    for execution in observed.actions:
        day = to_local_time(
            observed.runs[execution.run_id]["started_ms"], observed.session.zone
        ).date()
        if execution.run_id not in runs[day]:
            runs[day].add(execution.run_id)
            # It was counted when it was claimed, and may have waited since.
            policies = observed.calendar.policy.get_values_between(
                observed.get_earliest_claim_ms(execution), execution.at_ms
            )
            if len(runs[day]) > max(policy["maxRuns"] for policy in policies):
                yield f"run {execution.run_id} is number {len(runs[day])} of {day}"
        if execution.kind == "wake":
            day = to_local_time(execution.clock_ms, observed.session.zone).date()
            policies = observed.list_possible_values(observed.calendar.policy, execution)
            wake_counts[day] += 1
            if wake_counts[day] > max(policy["maxWakes"] for policy in policies):
                yield f"run {execution.run_id} is wake number {wake_counts[day]} of {day}"
            if (
                spent_usd[day] + execution.budget_usd
                > max(policy["maxCost"] for policy in policies) + 1e-6
            ):
                yield (
                    f"run {execution.run_id} may cost {execution.budget_usd} "
                    f"after {spent_usd[day]} on {day}"
                )
            spent_usd[day] += execution.cost_usd


def check_run_conditions(observed):
    """Nothing runs early, while paused, in quiet hours, or uncaged without an approval."""
    for execution in observed.executions:
        policies = observed.list_possible_values(observed.calendar.policy, execution)
        states = observed.list_possible_values(
            observed.calendar.routines[execution.routine], execution
        )
        if all(policy["paused"] for policy in policies) or not any(
            version.is_enabled for version in states
        ):
            yield f"run {execution.run_id} began a {execution.kind} while paused"
        time_of_day = f"{to_local_time(execution.clock_ms, observed.session.zone):%H:%M}"
        is_quiet = all(_is_within_hours(time_of_day, policy["quiet"]) for policy in policies)
        if (
            is_quiet
            and not observed.is_manual_run(execution)
            and not observed.is_near_dst_transition(execution)
        ):
            yield (
                f"run {execution.run_id} began a {execution.kind} in quiet hours, at {time_of_day}"
            )
        if not (observed.is_manual_run(execution) or observed.was_due(execution)):
            yield (
                f"run {execution.run_id} is early, or for a time at which "
                "the routine was not in force"
            )
        is_approved = any(
            entry.by_owner and entry.at_ms <= execution.at_ms
            for entry in observed.list_routine_entries(execution.routine, "rota.approval")
        )
        if execution.kind != "wake" and not (observed.session.is_caged or is_approved):
            yield (
                f"run {execution.run_id} began an uncaged {execution.kind} that was never approved"
            )


def _is_within_hours(time_of_day, hours):
    start, _, end = hours.partition("-")
    return start <= time_of_day < end if start <= end else not end <= time_of_day < start
