"""The `Console` gRPC service, used by the CLI. protos/rota/v1/console.proto documents each RPC."""

from rota.host.clock import get_now_ms
from rota.rpc.server import RpcContext
from rota.v1 import console_pb2 as pb
from rota.v1.console_pb2_grpc import ConsoleServicer
from rota_console.auth.logins import LINK_LIFETIME_MS, LoginStore
from rota_console.web.address import SiteAddress


class ConsoleService(ConsoleServicer):
    """Creates login links, returns the console's URL and revokes logins."""

    def __init__(self, login_store: LoginStore, address: SiteAddress) -> None:
        self._login_store = login_store
        self._address = address

    async def CreateLoginLink(
        self, request: pb.CreateLoginLinkRequest, _: RpcContext
    ) -> pb.LoginLink:
        return pb.LoginLink(
            url=f"{self._address.url}/login/{self._login_store.create_link_token(now_ms=get_now_ms())}",
            lifetime_ms=LINK_LIFETIME_MS,
            loopback=self._address.is_loopback,
        )

    async def GetAddress(self, request: pb.GetAddressRequest, _: RpcContext) -> pb.ConsoleAddress:
        return pb.ConsoleAddress(url=self._address.url)

    async def EndLogins(self, request: pb.EndLoginsRequest, _: RpcContext) -> pb.EndLoginsResponse:
        return pb.EndLoginsResponse(ended=self._login_store.revoke_all())
