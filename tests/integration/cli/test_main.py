import os
import subprocess
import sys

import pytest

from rota.cli.command_registry import COMMANDS
from rota.cli.output import terminal
from tests.support.machine import ROTA, build_isolated_environment


def get_imported_modules(*arguments, env):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
        "from rota.cli.main import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, env=env
    )
    assert result.returncode == 0, result.stderr
    return set(result.stderr.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_registered_command_exists(offline_cli, command):
    assert offline_cli(command, "--help").out.startswith(f"Usage: rota {command}")


def test_help_imports_no_command():
    modules = get_imported_modules("--help", env=build_isolated_environment())
    assert not [name for name in modules if name.startswith(("rota.cli.commands", "grpc"))]


def test_list_imports_no_slow_module(laptop):
    modules = get_imported_modules("list", env=laptop.env)
    assert not modules & {"rota.recurrence", "rota.model", "rich", "mcp", "pydantic", "sqlite3"}


@pytest.mark.parametrize(
    ("unknown_command", "hint"),
    [("histroy", "Did you mean 'history'?"), ("remove", "Did you mean 'rm'?"), ("stop", "Ctrl-C")],
)
def test_unknown_command_is_usage_error_with_hint(offline_cli, unknown_command, hint):
    assert hint in offline_cli(unknown_command, status=2).err


def test_help_omits_int32_bound(offline_cli):
    assert "2147483647" not in offline_cli("runs", "--help").out
    assert "not in the range" in offline_cli("runs", "-n", 2**31, status=2).err


def test_error_without_services_suggests_rota_up(offline_cli):
    response = offline_cli("list", "--json", status=1)
    assert (response.out, "`rota up`" in response.err) == ("", True)


def test_non_utf8_argument_is_rejected(offline_cli):
    assert "not UTF-8" in offline_cli("show", os.fsdecode(b"caf\xe9"), status=1).err


@pytest.mark.parametrize("command", ["up", "approve", "session", "say", "notify", "recovery"])
def test_owner_commands_are_rejected_in_session(offline_cli, command):
    session_variables = {"ROTA_SOCKET": "/nowhere/rota.sock"}
    assert "is for the owner" in offline_cli(command, status=1, env=session_variables).err
    assert f"\n  {command} " not in offline_cli("--help", env=session_variables).out
    assert f"\n  {command} " in offline_cli("--help").out


def test_closed_stdout_pipe_prints_no_error(laptop):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([ROTA, "list"], stdout=writer, stderr=subprocess.PIPE, env=laptop.env)
    os.close(writer)
    assert result.stderr == b""


def test_table_aligns_wide_characters_and_omits_empty_columns(capsys):
    terminal.print_table(["title", "none", "n"], [["日本", "", "1"], ["a\nb\x1b", "", "2"]])
    assert capsys.readouterr().out.splitlines() == ["TITLE    N", "日本     1", r"a b\x1b  2"]


def test_table_truncates_to_terminal_width(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "30")
    terminal.print_table(["id", "title"], [["abcdef12", "x" * 50]], truncatable=["title"])
    assert capsys.readouterr().out.splitlines()[1] == "abcdef12  " + "x" * 19 + "…"


def test_inspect_rejects_invalid_input(offline_cli, tmp_path):
    (tmp_path / "log.json").write_text("{")
    assert "is not JSON" in offline_cli("inspect", tmp_path / "log.json", status=1).err
    offline_cli("inspect", tmp_path / "log.json", "--owner", "0x1", status=2)
    offline_cli("inspect", tmp_path / "absent.json", status=2)
