"""The README's first routine, with its own commands, the real Claude Code and the default cage."""

import os
import re
import shlex
from pathlib import Path

from tests.support.git_repositories import create_commit
from tests.support.mock_anthropic import MockAnthropic, find_claude_program
from tests.support.mock_api import TextStep
from tests.support.paths import CHECKOUT
from tests.support.programs import require_program
from tests.support.servers import NotificationRecorder
from tests.support.waiting import wait_until

README = CHECKOUT / "README.md"


def read_commands():
    """Return the arguments of each `rota` command in the block that starts with `rota init`."""
    [block] = re.findall(r"```sh\n(rota init .*?)```", README.read_text(), re.DOTALL)
    return [shlex.split(line, comments=True)[1:] for line in block.splitlines()]


def test_first_routine_wakes_once_with_diff_after_commit(new_machine, tmp_path):
    require_program("bwrap")
    repository, owner_home = tmp_path / "shop", tmp_path / "owner"
    repository.mkdir()
    owner_home.mkdir()
    create_commit(repository, "Begin")
    path = f"{Path(find_claude_program()).parent}:{os.environ['PATH']}"
    machine = new_machine(env={"PATH": path, "HOME": str(owner_home)}).start()
    init, login, notify, add, first_run, second_run, _console = read_commands()

    with MockAnthropic() as api, NotificationRecorder() as recorder:
        assert shlex.join(login) in machine.run_cli(*init, cwd=repository).stdout
        # Signing in and ntfy.sh need the internet, so a key and a loopback target replace them.
        secrets = [argument for name in api.build_env() for argument in ("--secret", name)]
        machine.run_cli("session", "set", "shop", *secrets, env=api.build_env())
        machine.run_cli(*notify[:-1], recorder.url)
        machine.run_cli(*add, cwd=repository)
        assert machine.get_session("shop").announcement.cage == "bwrap"

        machine.run_cli(*first_run, cwd=repository)
        assert "unchanged" in machine.run_cli(*second_run, cwd=repository).stdout
        assert len(api.requests) == 1

        create_commit(repository, "Add the price list")
        api.queue_steps(TextStep("The price list is sound."))
        machine.run_cli(*second_run, cwd=repository)
        assert "unchanged" in machine.run_cli(*second_run, cwd=repository).stdout
        assert len(api.requests) == 2
        [branch] = (repository / ".git/refs/heads").iterdir()
        assert f"+{branch.read_text().strip()}" in api.get_request_text()
        wait_until(lambda: recorder.find_messages("The price list is sound."))
    assert [run.woke for run in machine.list_runs(session="shop")] == [True, False, True, False]
