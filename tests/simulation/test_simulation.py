"""Runs a few seeds, and verifies that seeds are deterministic and detect every mutation."""

import re
import subprocess
import sys

import pytest

from tests.simulation.mutations import MUTATIONS
from tests.support.paths import CHECKOUT


def run_simulation(*arguments):
    command = [sys.executable, "-m", "tests.simulation", *map(str, arguments)]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)


def test_invariants_hold_for_16_seeds():
    result = run_simulation("--seeds", 16)
    assert result.returncode == 0, result.stdout + result.stderr
    # An empty workload would satisfy every invariant, so require nonzero counters.
    counters = ("wakes", "occurrences", "crashes", "suspends", "clock skews", "partitions")
    for counter in (
        *counters,
        "Undo writes",
        "Approve writes",
        "refused messages",
        "conflicts",
    ):
        assert re.search(rf"\d {counter}", result.stdout), result.stdout


def test_seed_is_deterministic():
    first_output, second_output = (
        run_simulation("--seed", 1).stdout.rpartition(";")[0] for _ in range(2)
    )
    assert "wake of" in first_output
    assert first_output == second_output


@pytest.mark.long
@pytest.mark.timeout(1_800)
@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_is_detected_and_failing_seed_is_reproducible(name):
    result = run_simulation("--seeds", 300, "--plant", name)
    assert result.returncode == 1
    violations = re.findall(r"^seed .*", result.stdout, re.MULTILINE)
    assert any(f"[{MUTATIONS[name].invariant}]" in violation for violation in violations), (
        result.stdout + result.stderr
    )

    replay_arguments = re.search(r"replay: python -m tests.simulation (.*)", result.stdout)[
        1
    ].split()
    assert (
        re.findall(r"^seed .*", run_simulation(*replay_arguments).stdout, re.MULTILINE)
        == violations
    )
    assert run_simulation(*replay_arguments[:2]).returncode == 0, (
        "The seed also fails without the mutation."
    )
