"""The shell command adapter, and the behaviour of the `Agent` base class."""

import pytest

from rota.errors import BadInputError
from rota_runner.agents import FailureKind, Turn, create_agent
from rota_runner.agents.base import MAX_REPLY_BYTES
from tests.support.cages import create_test_cage


@pytest.fixture
def run_command_turn(tmp_path):
    def run_turn(command, prompt="hello", *, kind="none", timeout_s=30, **turn_options):
        agent = create_agent("command", command)
        cage = create_test_cage(tmp_path, kind, programs=agent.programs)
        return agent.run_turn(cage, Turn(prompt, timeout_s, **turn_options))

    return run_turn


async def test_command_reads_prompt_from_stdin_and_replies_on_stdout(run_command_turn):
    result = await run_command_turn(
        "cat; echo $ROTA_MODEL $ROTA_MAX_COST", "$(žluť) ", model="m", budget_usd=0.5
    )
    assert (result.reply, result.cost_usd, result.failure) == ("$(žluť) m 0.5", None, None)


async def test_script_outside_working_directory_is_mounted(run_command_turn, tmp_path):
    (tmp_path / "agent.sh").write_text("echo from the script")
    result = await run_command_turn(f"MOOD=good sh {tmp_path}/agent.sh", kind="bwrap")
    assert result.reply == "from the script"


async def test_reply_is_truncated_to_limit(run_command_turn):
    assert len((await run_command_turn("head -c 999999 /dev/zero")).reply) == MAX_REPLY_BYTES


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("echo 'You have exhausted your daily quota' >&2; exit 1", FailureKind.QUOTA),
        ("echo 'You have exhausted your daily quota'; exit 1", FailureKind.OTHER),
        ("echo 'You have exhausted your daily quota' >&2", None),
    ],
)
async def test_only_stderr_of_failed_command_is_classified(run_command_turn, command, kind):
    failure = (await run_command_turn(command)).failure
    assert (failure and failure.kind) is kind


async def test_command_timeout_is_failure(run_command_turn):
    assert (await run_command_turn("sleep 300", timeout_s=0.1)).failure.kind is FailureKind.TIMEOUT


@pytest.mark.parametrize(
    ("kind", "command", "field"),
    [
        ("gpt", "", "agent"),
        ("acp", "", "agent_cmd"),
        ("command", " ", "agent_cmd"),
        ("claude", "claude 'x", "agent_cmd"),
    ],
)
def test_invalid_agent_error_reports_field(kind, command, field):
    with pytest.raises(BadInputError) as error:
        create_agent(kind, command)
    assert error.value.field == field


def test_login_id_is_equal_for_shared_credentials(tmp_path):
    def compute_login_id(kind, session, key=None):
        secrets = {"ANTHROPIC_API_KEY": key} if key else {}
        spec = create_test_cage(tmp_path, kind, session=session, secrets=secrets).spec
        return create_agent("claude").compute_login_id(spec)

    assert compute_login_id("none", "a") == compute_login_id("none", "b")
    assert compute_login_id("worker", "a", "key-1") == compute_login_id("none", "b", "key-1")
    assert compute_login_id("worker", "a", "key-1") != compute_login_id("worker", "a", "key-2")
    assert compute_login_id("worker", "a") != compute_login_id("worker", "b")


def test_login_argv_is_headless_and_omits_turn_arguments():
    assert create_agent("codex", "codex -m big").build_login_argv() == [
        "codex",
        "login",
        "--device-auth",
    ]
    assert create_agent("claude", "node /x/cli.js").build_login_argv() == [
        "node",
        "/x/cli.js",
        "auth",
        "login",
    ]
