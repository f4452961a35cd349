"""Wakes of the real Codex in a cage, through the running services."""

import pytest

from tests.support.mock_openai import MockOpenAI
from tests.support.programs import require_program


class RecordingOpenAI(MockOpenAI):
    """Also keeps the Authorization header of each request."""

    def __init__(self):
        super().__init__()
        self.authorizations = authorizations = []

        class Handler(self.RequestHandlerClass):
            def do_POST(self):
                authorizations.append(self.headers["Authorization"])
                super().do_POST()

        self.RequestHandlerClass = Handler


@pytest.fixture
def api():
    require_program("bwrap")
    with RecordingOpenAI() as api:
        yield api


@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "CODEX_API_KEY"])
def test_either_secret_name_authenticates(shared_machine, api, variable):
    session = variable.partition("_")[0].lower()
    # As with the built-in provider, Codex itself then chooses the credential.
    command = api.build_agent_command().replace(
        'env_key="MOCK_API_KEY"', "requires_openai_auth=true"
    )
    secrets = api.blocking_proxy_env | {variable: "not-a-real-credential"}
    shared_machine.add_session(
        session, cage="bwrap", agent="codex", agent_command=command, secrets=secrets
    )
    shared_machine.run_now(shared_machine.add_routine(session, "Scan", prompt="Go."))
    assert api.authorizations == ["Bearer not-a-real-credential"]


def test_model_does_not_persist_and_unreadable_thread_is_replaced(shared_machine, api):
    machine = shared_machine
    command = api.build_agent_command().replace("""-c 'model="mock-model"' """, "")
    machine.add_session(
        "c", cage="bwrap", agent="codex", agent_command=command, secrets=api.build_env()
    )
    default_routine = machine.add_routine("c", "A", prompt="Go.")
    machine.run_now(machine.add_routine("c", "B", prompt="Go.", model="small"))
    machine.run_now(default_routine)
    assert [request["model"] == "small" for request in api.requests] == [True, False]

    [rollout] = machine.home.get_session_home("c").rglob("rollout-*.jsonl")
    rollout.write_text("damaged\n")
    assert machine.run_now(default_routine).run.outcome == "ok"
    assert "began a new one" in machine.run_cli("conversation", "c").stdout
