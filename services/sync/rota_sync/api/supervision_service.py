"""The Supervision servicer. supervision.proto documents its RPCs."""

from rota.calendar.entries.ids import compute_digest
from rota.concurrency.token_bucket import TokenBucket
from rota.errors import BadInputError
from rota.host.services import Service
from rota.model import Notice, NoticeKind
from rota.rpc.server import RpcContext
from rota.v1.supervision_pb2 import ReportHangRequest, ReportHangResponse
from rota.v1.supervision_pb2_grpc import SupervisionServicer
from rota_sync.fleet.writer import FleetWriter

# The fleet log is permanent, so a service that hangs after every restart must not fill it.
NOTICE_BURST = 5
NOTICES_PER_SECOND = 1 / 3600


class SupervisionService(SupervisionServicer):
    """Records a rate-limited notice when the supervisor restarts a hung service."""

    def __init__(self, fleet_writer: FleetWriter, *services: Service) -> None:
        """`services` are those that a caller on this socket may report."""
        self._fleet_writer = fleet_writer
        self._fleet = fleet_writer.fleet
        self._token_buckets: dict[str, TokenBucket] = {
            service: TokenBucket(rate_per_s=NOTICES_PER_SECOND, burst=NOTICE_BURST - 1)
            for service in services
        }

    async def ReportHang(self, request: ReportHangRequest, _: RpcContext) -> ReportHangResponse:
        service, machine, now_ms = (
            request.service,
            self._fleet.local_machine,
            self._fleet.replica.clock(),
        )
        if not (token_bucket := self._token_buckets.get(service)):
            raise BadInputError(
                f"On this socket, service must be {' or '.join(self._token_buckets)}.",
                field="service",
            )
        if not token_bucket.get_delay_s(now_s=now_ms / 1000):
            notice = Notice(
                id=compute_digest("hang", machine.id, service, request.killed_ms),
                kind=NoticeKind.MACHINE,
                at_ms=now_ms,
                title=f"The {service} service on {machine.name} hung, and was restarted",
                text="It did not respond to its health checks. `rota runs` shows any run that was "
                "interrupted. If this repeats, check the machine's log, memory and disk.",
            )
            self._fleet_writer.record_notices([notice])
            token_bucket.consume(1, now_s=now_ms / 1000)
        return ReportHangResponse()
