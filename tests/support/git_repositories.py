"""Creates commits in temporary git repositories."""

import os
import subprocess

from tests.support.programs import require_program


def create_commit(repository, subject):
    git = [
        require_program("git"),
        "-C",
        repository,
        "-c",
        "user.name=T",
        "-c",
        "user.email=t@example.com",
    ]
    env = {"PATH": os.defpath}
    subprocess.run([*git, "init", "-q"], check=True, env=env)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", subject], check=True, env=env)
