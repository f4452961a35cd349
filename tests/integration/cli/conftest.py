"""Fixtures that run the `rota` entry point in the test process, to save its start-up time."""

import io
import json
import os
import re
import sys
import time
from types import SimpleNamespace

import pytest

from rota.cli.main import main
from tests.support.machine import ZONE


class CliRunner:
    def __init__(self, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def __call__(self, *arguments, status=0, stdin="", env=None):
        with self._monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(sys, "argv", ["rota", *map(str, arguments)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
            for name, value in (env or {}).items():
                patch.setenv(name, str(value))
            main()
        out, err = self._capsys.readouterr()
        assert (exit_info.value.code or 0) == status, out + err
        return SimpleNamespace(out=out, err=err)

    def run_json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).out)


@pytest.fixture
def offline_cli(monkeypatch, capsys, tmp_path):
    """A `CliRunner` on a state directory with no running services."""
    with monkeypatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("ROTA_")]:
            patch.delenv(name)
        patch.setenv("ROTA_HOME", str(tmp_path / "home"))
        patch.setenv("GRPC_VERBOSITY", "NONE")
        patch.setenv("TZ", ZONE)
        time.tzset()
        yield CliRunner(monkeypatch, capsys)
    time.tzset()


@pytest.fixture(scope="session")
def laptop(tmp_path_factory):
    """A running machine that all tests in this directory share."""
    from tests.support.machine import Machine

    with Machine(tmp_path_factory.mktemp("cli")) as machine:
        yield machine


@pytest.fixture
def rota(offline_cli, laptop):
    """A `CliRunner` on the running `laptop`."""
    os.environ["ROTA_HOME"] = str(laptop.home.root)  # `offline_cli` restores it.
    return offline_cli


@pytest.fixture
def session(laptop, request):
    """The name of a new uncaged session, whose agent echoes its prompt."""
    name = re.sub(r"\W+", "-", request.node.name.removeprefix("test_"))[-60:].strip("-_")
    laptop.add_session(name)
    return name


@pytest.fixture
def session_env(laptop, session):
    """The environment variables of a process inside `session`."""
    laptop.as_session(session)
    return {"ROTA_SOCKET": laptop.home.get_session_socket(session)}
