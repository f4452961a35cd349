"""The manual trigger: runs the requests that `rota run` writes to the calendar."""

from dataclasses import replace

from rota.model import RunRequest
from rota.rpc.convert import from_message
from rota.v1 import runner_pb2
from rota_runner.rules.occurrences import is_future_dated
from rota_runner.rules.run_conditions import BlockerCause, RunBlocker
from rota_runner.runtime.clock import WallClock
from rota_runner.state.series import TriggeredRun
from rota_runner.state.session import SessionState
from rota_runner.store.ledger import RunLedger
from rota_runner.triggers.base import SINGLE_ATTEMPT_OPTIONS, StartRun, Trigger

REQUESTED_BEFORE_RESTORE = RunBlocker(
    BlockerCause.MISSED, "it was ordered before the backup was restored"
)


class ManualTrigger(Trigger):
    """Starts one run for each unexpired `RunRequest`."""

    def __init__(
        self, session: SessionState, *, clock: WallClock, ledger: RunLedger, start_run: StartRun
    ) -> None:
        self._session, self._clock, self._ledger = session, clock, ledger
        self._start_run = start_run
        self._requests: list[RunRequest] = []

    def apply_update(self, update: runner_pb2.SessionUpdate, *, just_restored: bool) -> None:
        self._requests = [from_message(message, RunRequest) for message in update.run_requests]
        if just_restored:
            # They may already have run according to the lost ledger.
            for request in self._requests:
                self._submit_request(request, rejection=REQUESTED_BEFORE_RESTORE)

    def start_pending_runs(self) -> None:
        now_ms = latest_ms = self._clock.get_now_ms()
        if any(is_future_dated(request, now_ms) for request in self._requests):
            latest_ms = max(
                self._ledger.get_latest_clock_ms(self._session.name),
                self._ledger.get_restored_ms(),
                self._session.setup.added_ms,
            )
        for request in self._requests:
            # An expired request must stay expired after the clock is set back.
            if request.expires_ms > (latest_ms if is_future_dated(request, now_ms) else now_ms):
                self._submit_request(request)

    def _submit_request(self, request: RunRequest, rejection: RunBlocker | None = None) -> None:
        if series := self._session.series_by_key.get(request.routine):
            triggered_run = TriggeredRun(
                series=series,
                event_id=request.id,
                options=replace(SINGLE_ATTEMPT_OPTIONS, force=request.force),
                expires_ms=request.expires_ms,
                rejection=rejection,
            )
            self._start_run(triggered_run)
