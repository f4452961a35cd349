"""Adapter that runs a shell command as the agent, with the prompt on stdin and reply on stdout."""

from itertools import dropwhile

from rota.errors import BadInputError
from rota.host import clock
from rota_runner.agents import failures
from rota_runner.agents.base import MAX_REPLY_BYTES, Agent, FailureKind, Turn, TurnResult
from rota_runner.cages import Cage, build_shell_argv


class CommandAgent(Agent):
    """Runs `command` with `/bin/sh`. It has no conversation state and reports no cost."""

    kind = "command"
    cost_limit_description = (
        "A command reports no cost, so a cost limit does not bound it, unless it heeds "
        "ROTA_MAX_COST itself. The timeout and the daily cap on wakes do."
    )

    async def run_turn(self, cage: Cage, turn: Turn) -> TurnResult:
        env = dict(turn.env)
        if turn.model:
            env["ROTA_MODEL"] = turn.model
        if turn.budget_usd is not None:
            env["ROTA_MAX_COST"] = f"{turn.budget_usd:g}"
        completed = await cage.run(
            build_shell_argv(self.command),
            stdin=turn.prompt.encode(),
            env=env,
            timeout_s=turn.timeout_s,
            max_stdout_bytes=MAX_REPLY_BYTES,
        )
        if completed.timed_out:
            return TurnResult(failure=failures.build_timeout_failure(turn.timeout_s))
        if completed.exit_code == 0:
            return TurnResult(reply=completed.stdout.decode(errors="replace").strip())
        # A command has no structured error, so the last line of stderr is classified.
        failure = failures.classify_failure(completed.last_stderr_line, now_ms=clock.get_now_ms())
        if failure.kind is FailureKind.OTHER:
            failure = failures.build_exit_failure(completed.exit_code, completed.stderr)
        return TurnResult(failure=failure)

    def _split_command(self) -> list[str]:
        """Return the tokens that identify the programs to mount. The shell parses `command`."""
        try:
            return list(
                dropwhile(lambda token: "=" in token or token == "exec", super()._split_command())
            )
        except BadInputError:  # shlex does not support here-documents or comments.
            return []
