"""The topic `year` at ten times the size. It takes about ten minutes and 3 GB of disk."""

from collections.abc import Iterator

from bench.harness import BenchmarkContext, Measurement
from bench.year import measure_after_weeks


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    return measure_after_weeks(bench, "ten years", 520)
