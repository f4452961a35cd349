"""Selects the optional services that a machine runs."""

import os

from rota.host import wakeup_pipe
from rota.host.paths import Home
from rota.host.services import DISABLED_VALUE, OPTIONAL_SERVICES, SERVICES, Service

ONE_PASS_VARIABLE = "ROTA_ONE_PASS"


def select_optional_services(home: Home, role: str) -> list[Service]:
    """Return the optional services for a machine with `role`. Called again on every wakeup."""
    if os.environ.get(ONE_PASS_VARIABLE):
        return []
    return [service for service in OPTIONAL_SERVICES if _is_enabled(home, service, role)]


def _is_enabled(home: Home, service: Service, role: str) -> bool:
    spec = SERVICES[service]
    if role in spec.machine_roles and os.environ.get(spec.disabling_variable) != DISABLED_VALUE:
        return True
    # The request is checked first, because it is deleted only after the settings are written.
    if wakeup_pipe.is_service_requested(home, service):
        return True
    if spec.enabling_file and (home.get_state_directory(service) / spec.enabling_file).exists():
        return True
    return any(
        os.environ.get(variable, "") not in ("", DISABLED_VALUE)
        for variable in spec.enabling_variables
    )
