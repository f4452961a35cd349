"""Liveness alert timing, evaluated at explicit timestamps."""

from dataclasses import replace

import pytest

from rota.model import Outcome, Policy, Routine, Run
from rota.recurrence.parsing.parser import parse_schedule
from rota_bridge.liveness.rules import MonitoredMachine, evaluate_liveness
from rota_bridge.view_cache import ActiveRoutine, SessionView

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000
MIDNIGHT_MS = 1_798_761_600_000  # 2027-01-01, in UTC
ALERT_DELAY_MS = 2 * MINUTE_MS


def to_ms(hour, minute=0):
    return MIDNIGHT_MS + hour * HOUR_MS + minute * MINUTE_MS


def make_routine(
    schedule_text, last_run_ms=None, outcome=Outcome.OK, written_ms=MIDNIGHT_MS, **fields
):
    schedule = parse_schedule(schedule_text, zone="UTC", now_ms=MIDNIGHT_MS)
    routine = Routine(
        id=schedule_text, title="scan", schedule=schedule, **{"prompt": "Look."} | fields
    )
    last_run = last_run_ms and Run(
        id="r", routine=schedule_text, due_ms=last_run_ms, ended_ms=last_run_ms, outcome=outcome
    )
    return ActiveRoutine(routine, written_ms, last_run)


def make_machine(*routines, disconnected_ms=None, quiet_hours="", **fields):
    view = SessionView(
        session="crib/a",
        machine_id="m",
        calendar_id="c",
        revision=1,
        policy=Policy(quiet=quiet_hours),
        routines=routines,
    )
    machine = MonitoredMachine(
        id="m",
        name="crib",
        is_reachable=disconnected_ms is None,
        last_contact_ms=disconnected_ms or 0,
        reachability_since_ms=disconnected_ms or MIDNIGHT_MS,
        views=[view],
        active_since_ms={
            ("c", active_routine.routine.id): MIDNIGHT_MS for active_routine in routines
        },
        notified_ms={},
    )
    return replace(machine, **fields)


def evaluate_at(machine, now_ms):
    return evaluate_liveness(machine, now_ms=now_ms, alert_delay_ms=ALERT_DELAY_MS)


def find_alert_time_ms(machine):
    """Advance through each `next_check_ms`, as the monitor does, and return the alert time."""
    now_ms = machine.reachability_since_ms
    while (decision := evaluate_at(machine, now_ms)).next_check_ms:
        assert evaluate_at(machine, decision.next_check_ms - 1).report is None
        now_ms = decision.next_check_ms
    return decision.report and now_ms


def test_unchanged_frequent_check_raises_no_alert():
    for now_ms in range(to_ms(0, 5), to_ms(48), MINUTE_MS):
        # The runner writes the first unchanged run, and then one summary an hour.
        summarised_ms = now_ms - (now_ms - to_ms(0, 5)) % HOUR_MS
        machine = make_machine(make_routine("every 5m", summarised_ms, Outcome.UNCHANGED))
        assert evaluate_at(machine, now_ms).report is None


@pytest.mark.parametrize(
    ("routine", "disconnected_ms", "expected_ms"),
    [
        pytest.param(
            make_routine("daily at 8"), to_ms(1), to_ms(8, 2), id="no alert before due time"
        ),
        pytest.param(
            make_routine("daily at 8"), to_ms(8, 1), to_ms(8, 3), id="disconnected during run"
        ),
        pytest.param(
            make_routine("daily at 8", to_ms(8)), to_ms(9), to_ms(32, 2), id="result received"
        ),
        pytest.param(
            make_routine("every 30m", to_ms(8), Outcome.UNCHANGED),
            to_ms(8, 35),
            to_ms(9, 2),
            id="batched result is not overdue",
        ),
        pytest.param(
            make_routine("every 5m", to_ms(8), Outcome.UNCHANGED),
            to_ms(8, 31),
            to_ms(8, 37),
            id="first missed run is overdue",
        ),
        pytest.param(
            make_routine("daily at 8", written_ms=to_ms(9)),
            to_ms(1),
            to_ms(32, 2),
            id="saved after due time",
        ),
        pytest.param(
            make_routine("daily at 8", MIDNIGHT_MS + 365 * DAY_MS),
            to_ms(1),
            to_ms(8, 2),
            id="result timestamp one year ahead",
        ),
        pytest.param(make_routine("daily at 8", prompt=""), to_ms(1), None, id="a plain event"),
        pytest.param(make_routine("in 1h", to_ms(1)), to_ms(2), None, id="a finished routine"),
    ],
)
def test_unreachable_machine_alerts_at_expected_time(routine, disconnected_ms, expected_ms):
    assert find_alert_time_ms(make_machine(routine, disconnected_ms=disconnected_ms)) == expected_ms


def test_run_deferred_by_quiet_hours_is_not_overdue():
    assert find_alert_time_ms(
        make_machine(
            make_routine("daily at 3am"), disconnected_ms=to_ms(1), quiet_hours="23:00-06:00"
        )
    ) == to_ms(6, 2)


def test_restarted_bridge_waits_alert_delay_for_reconnection():
    machine = make_machine(
        make_routine("daily at 8"), disconnected_ms=to_ms(1), reachability_since_ms=to_ms(20)
    )
    assert find_alert_time_ms(machine) == to_ms(20, 2)


def test_alert_and_recovery_are_each_reported_once():
    machine = make_machine(
        make_routine("daily at 8"), make_routine("daily at 8:01"), disconnected_ms=to_ms(1)
    )
    report = evaluate_at(machine, to_ms(8, 2)).report
    assert (report.kind, report.is_resolved, report.title) == ("away", False, "crib is silent")
    assert report.text == (
        'The result of "scan" (crib/a), due Fri 2027-01-01 08:00 UTC, is overdue. So is that of '
        "1 other routine. crib has not answered since Fri 2027-01-01 01:00 UTC. "
        "Check that it is on, online and running Rota."
    )
    notified_machine = replace(machine, notified_ms={"away": to_ms(8, 2)})
    assert evaluate_at(notified_machine, to_ms(100)) == (None, None)
    reconnected_machine = replace(
        notified_machine, is_reachable=True, reachability_since_ms=to_ms(100)
    )
    assert evaluate_at(reconnected_machine, to_ms(100)).report[:4] == (
        "away",
        "m",
        True,
        "crib is back",
    )
    assert evaluate_at(replace(reconnected_machine, notified_ms={}), to_ms(101)).report is None


def test_reachable_machine_with_stopped_runner_raises_alert():
    machine = make_machine(make_routine("every 5m", to_ms(8), Outcome.UNCHANGED))
    # Due at 08:05, plus the summary hour, 15 minutes of retries, the timeout and the alert delay.
    assert find_alert_time_ms(replace(machine, reachability_since_ms=to_ms(8))) == to_ms(9, 32)
    assert evaluate_at(machine, to_ms(9, 32)).report.kind == "idle"
    assert (
        evaluate_at(replace(machine, notified_ms={"idle": to_ms(9, 32)}), to_ms(12)).report is None
    )
    recovered_machine = make_machine(
        make_routine("every 5m", to_ms(12)), notified_ms={"idle": to_ms(9, 32)}
    )
    assert evaluate_at(recovered_machine, to_ms(12)).report[:3] == ("idle", "m", True)


def test_queued_or_resumed_routine_raises_no_alert():
    busy_machine = make_machine(make_routine("daily at 8"), make_routine("every 1h", to_ms(12)))
    assert evaluate_at(busy_machine, to_ms(12, 30)).report is None
    resumed_machine = make_machine(
        make_routine("daily at 8"), active_since_ms={("c", "daily at 8"): to_ms(20)}
    )
    assert evaluate_at(resumed_machine, to_ms(21)).report is None
