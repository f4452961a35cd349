import os
import subprocess

import pytest

from tests.support.machine import ROTA
from tests.support.static_server import StaticServer


class WatchCommand:
    """Runs `rota watch` as a process."""

    def read(self, *arguments, **options):
        """Return the lines that a successful run prints."""
        result = self._run(arguments, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.splitlines()

    def read_error(self, *arguments, **options):
        """Return the message of a run that the runner would count as a failed check."""
        result = self._run(arguments, **options)
        assert (result.returncode, result.stdout) == (1, "")
        assert result.stderr.startswith("Error: ")
        assert "internal error" not in result.stderr
        return result.stderr

    def _run(self, arguments, env=None, prefix=()):
        return subprocess.run(
            [*prefix, ROTA, "watch", *arguments],
            env={"PATH": os.environ["PATH"], **(env or {})},
            capture_output=True,
            encoding="utf-8",
        )


@pytest.fixture
def watch():
    return WatchCommand()


@pytest.fixture
def server():
    with StaticServer() as static_server:
        yield static_server
