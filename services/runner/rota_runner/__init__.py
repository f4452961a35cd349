"""The runner: schedules and executes routines, enforces caps, and sends notifications.

The path of a run:

1. `api/sync_client.py` receives calendar updates, and `scheduling/reconciler.py` turns them into
   series.
2. `scheduling/dispatcher.py` queues due series. `triggers/` are the other sources of runs.
3. `scheduling/run_claimer.py` claims each run through `state/state_machine.py`, the only writer of
   scheduling state.
4. `execution/executor.py` runs its checks and action, within `execution/cap_enforcer.py`'s caps.
5. `execution/run_recorder.py` stores the result, which `calendar_publisher.py` and
   `notifications/` forward.

`rules/` has the pure decision functions, `store/` the database, and `app/` wires the components.
"""
