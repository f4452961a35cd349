"""Benchmarks Rota's real services against their peers, and reports each target as met or missed."""

import argparse
import compileall
import importlib
import json
import multiprocessing
import os
import platform
import random
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

from bench.harness import BenchmarkContext, Measurement

TOPICS = {
    "burst": "1,000 routines due at once, uncaged and caged, against the peers",
    "steady": "adding a routine, one due among idle ones, and idling, against the peers",
    "flood": "one session's lateness while another floods",
    "fold": "verifying and folding a log, against the signature library",
    "month": "wakes in a simulated month of three everyday routines",
    "interfaces": "each feature through gRPC, the command line and MCP, small and large",
    "console": "the console's pages",
    "imports": "import and export",
    "mesh": "an edit and a first sync between two machines",
    "bridge": "the feed and the transports",
    "when": "typical schedules, and the worst cases within the limits",
    "watch": "`rota watch url` on a large page, against urlwatch",
    "year": "start time, memory, disk and latency after a year of use",
    "decade": "the same after ten years",
}
# These take minutes, so they run only when named.
SLOW_TOPICS = {"year", "decade"}


def run_topic(topic: str, seed: int) -> list[Measurement]:
    measurements = []
    with tempfile.TemporaryDirectory(prefix="rota-bench-") as directory:
        bench = BenchmarkContext(Path(directory), random.Random(f"{topic} {seed}"))
        for measurement in importlib.import_module(f"bench.{topic}").run_benchmark(bench):
            print(measurement, flush=True)
            measurements.append(measurement)
    return measurements


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(f"{name:12}{description}" for name, description in TOPICS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "topics", nargs="*", metavar="TOPIC", help="by default, all but the last two"
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the inputs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the measurements")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - TOPICS.keys():
        parser.error(f"no topic {', '.join(sorted(unknown))}; choose from {', '.join(TOPICS)}")
    return arguments


def main() -> int:
    arguments, started_s = parse_arguments(), time.monotonic()
    print(
        f"Seed {arguments.seed}; Python {platform.python_version()}; {os.cpu_count()} cores; "
        f"load {os.getloadavg()[0]:.1f} at the start"
    )
    # An installed Rota has bytecode; a checkout under PYTHONDONTWRITEBYTECODE has none.
    for directory in "src", "services":
        compileall.compile_dir(Path(__file__).parent.with_name(directory), quiet=1)
    results: dict[str, list[Measurement]] = {}
    failed_topics = []
    for topic in arguments.topics or [name for name in TOPICS if name not in SLOW_TOPICS]:
        print(f"\n{topic}: {TOPICS[topic]}", flush=True)
        # A new process, so that one topic's heap and threads cannot slow the next one's peers.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            try:
                results[topic] = executor.submit(run_topic, topic, arguments.seed).result()
            except Exception:
                traceback.print_exc()
                failed_topics.append(topic)

    measurements_with_target = [
        measurement
        for measurements in results.values()
        for measurement in measurements
        if measurement.target
    ]
    missed_measurements = [
        measurement for measurement in measurements_with_target if not measurement.meets_target
    ]
    elapsed_s = time.monotonic() - started_s
    met_count = len(measurements_with_target) - len(missed_measurements)
    print(f"\n{met_count} of {len(measurements_with_target)} targets met, in {elapsed_s:.0f} s.")
    for measurement in missed_measurements:
        print(measurement)
    if failed_topics:
        print(f"These topics failed: {', '.join(failed_topics)}.")
    if arguments.json:
        serialized = {
            topic: list(map(asdict, measurements)) for topic, measurements in results.items()
        }
        arguments.json.write_text(
            json.dumps({"seed": arguments.seed, "topics": serialized}, indent=2)
        )
    return 1 if failed_topics else 0


if __name__ == "__main__":
    # Worker processes unpickle `run_topic` by its module's importable name, not by `__main__`.
    sys.exit(importlib.import_module("bench.__main__").main())
