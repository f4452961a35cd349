"""`python -m tests.simulation`: run a range of seeds or replay one. See docs/simulation.md."""

import argparse
import hashlib
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.simulation.determinism import patch_nondeterminism
from tests.simulation.mutations import MUTATIONS, apply_mutation
from tests.simulation.observed_session import ObservedSession
from tests.simulation.oracle import find_violations
from tests.simulation.scenario import Simulation

# On tmpfs, a commit needs no disk flush.
TMPFS_DIRECTORY = Path("/dev/shm")
MAX_VIOLATIONS_PRINTED = 5
SEEDS_PER_PROGRESS_REPORT = 50


def simulate_seed(seed):
    """Run `seed` and return the final simulation and its (invariant, violation) pairs."""
    with tempfile.TemporaryDirectory(
        dir=TMPFS_DIRECTORY if TMPFS_DIRECTORY.is_dir() else None
    ) as directory:
        simulation = Simulation(seed, Path(directory))
        try:
            with patch_nondeterminism(simulation):
                simulation.run()
        except Exception:
            return simulation, [("no fault", traceback.format_exc())]
    violations = []
    for session in simulation.history.sessions.values():
        observed = ObservedSession(simulation.history, session)
        violations += find_violations(observed)
        simulation.counts["occurrences"] += observed.checked_occurrence_count
    return simulation, violations


def print_trace(simulation):
    print(*simulation.format_trace(), sep="\n")
    for run in simulation.history.runs:
        columns = ("session", "track", "id", "due_ms", "count", "started_ms", "outcome", "reason")
        print("ledger:", *(run[column] for column in columns))


def run_seeds(seeds, arguments):
    counts, digest, failed_count = Counter(), hashlib.sha256(), 0
    for seed in seeds:
        simulation, violations = simulate_seed(seed)
        counts += simulation.counts + Counter(seeds=1)
        digest.update(repr((simulation.trace, simulation.history.runs)).encode())
        if arguments.seed is not None:
            print_trace(simulation)
        if arguments.plant:
            # A mutation may violate other invariants first. It tests only its target's check.
            target_invariant = MUTATIONS[arguments.plant].invariant
            violations = [
                violation
                for violation in violations
                if violation[0] in (target_invariant, "no fault")
            ]
        for invariant, violation in violations[:MAX_VIOLATIONS_PRINTED]:
            print(f"seed {seed} broke [{invariant}]: {violation}")
        if violations:
            failed_count += 1
            plant_option = f" --plant {arguments.plant}" if arguments.plant else ""
            print(f"replay: python -m tests.simulation --seed {seed}{plant_option}", flush=True)
            if not arguments.keep_going:
                break
        if counts["seeds"] % SEEDS_PER_PROGRESS_REPORT == 0:
            print(f"{counts['seeds']} seeds, {failed_count} failed", file=sys.stderr)
    print(", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())))
    print(
        f"{failed_count} failed; digest {digest.hexdigest()[:16]}; "
        f"{time.process_time():.0f} s of CPU"
    )
    return failed_count


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="number of seeds to run")
    parser.add_argument("--first", type=int, default=0, help="first seed to run")
    parser.add_argument("--seed", type=int, help="replay this seed and print its trace")
    parser.add_argument("--plant", choices=MUTATIONS, help="apply this mutation before running")
    parser.add_argument("--keep-going", action="store_true", help="continue after a failing seed")
    arguments = parser.parse_args()
    # Without a fixed hash seed, the iteration order of string sets differs between runs.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    if arguments.plant:
        apply_mutation(arguments.plant)
    failed_count = run_seeds(seeds if arguments.seed is None else [arguments.seed], arguments)
    sys.exit(1 if failed_count else 0)


if __name__ == "__main__":
    main()
