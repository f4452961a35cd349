"""Builds the login instruction for a session's agent, which depends on the cage kind."""

import os
import shlex

from rota.host.services import COMPOSE_VARIABLE
from rota_runner.agents import Agent


def build_login_advice(name: str, cage: str, agent: Agent) -> str:
    """Return an instruction without a final period. `rota session login` cannot enter a worker."""
    variable = agent.credential_variables[0] if agent.credential_variables else "VARIABLE"
    alternative = f"or give it a key with `rota session set {name} --secret {variable}`"
    if cage != "worker":
        if agent.login_arguments:
            return f"Run `rota session login {name}`, {alternative}"
        return f"Run its login command with `rota session exec {name} -- COMMAND`, {alternative}"
    command = shlex.join(agent.build_login_argv()) if agent.login_arguments else "LOGIN_COMMAND"
    if os.environ.get(COMPOSE_VARIABLE):
        return f"Run `docker compose exec cage-{name} {command}`, {alternative}"
    return f"Run `{command}` in its container, {alternative}"
