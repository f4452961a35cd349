"""Health checks of the other local services, for `rota health`. Sync connects to none of them."""

import asyncio

from rota.host.paths import Home
from rota.host.services import SERVICES, Service
from rota.rpc.address import get_connect_path
from rota.rpc.health import HealthStatus, check_health
from rota.rpc.watchdog import CHECK_TIMEOUT_S


async def list_service_problems(home: Home) -> list[str]:
    problems = await asyncio.gather(
        *(
            asyncio.to_thread(_describe_service_problem, home, service)
            for service, spec in SERVICES.items()
            if spec.failure_impact
        )
    )
    return list(filter(None, problems))


def _describe_service_problem(home: Home, service: Service) -> str:
    spec = SERVICES[service]
    status = check_health(get_connect_path(home.get_service_socket(service)), CHECK_TIMEOUT_S)
    # An optional service may be off, and under Compose its socket is not mounted here.
    is_missing = status is HealthStatus.NOT_LISTENING and spec.is_core
    if status is not HealthStatus.NO_RESPONSE and not is_missing:
        return ""
    return (
        f"The {service} failed its health check: {status.value}. {spec.failure_impact} "
        "It is restarted automatically; if this lasts over a minute, see its log."
    )
