"""`rota watch url` beside urlwatch: whole processes, on a page of 1 MB served from loopback."""

import gzip
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.harness import BenchmarkContext, Measurement, PerformanceTarget
from tests.support.machine import ROTA
from tests.support.static_server import StaticServer

PAGE_BYTES = 1_000_000
ROUND_COUNT = 15
WORDS = ("ferry", "timetable", "open", "closed", "price", "stock", "Plzeň", "pool", "&amp;", "the")


def generate_page(bench: BenchmarkContext) -> bytes:
    page = bytearray(b'<!doctype html><meta charset="utf-8"><title>Catalogue</title>')
    while len(page) < PAGE_BYTES:
        number = bench.rng.randrange(10**6)
        description = " ".join(bench.rng.choices(WORDS, k=16))
        page += (
            f'<div class="item"><h3><a href="/products/{number}">Product {number}</a></h3>\n'
            f'<p>{description}</p><span class="price"><b>{number % 500}</b>.99</span></div>\n'
        ).encode()
    return bytes(page)


def time_process(command: list[str], directory: Path) -> tuple[float, float]:
    """Return the elapsed and the CPU time of `command`, in milliseconds."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory)}
    before, started_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
    elapsed_s = time.perf_counter() - started_s
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return elapsed_s * 1000, cpu_s * 1000


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    page, directory = generate_page(bench), bench.create_directory()
    with StaticServer() as server:
        urls = {
            "1 MB page": server.publish(page),
            "1 MB page, gzip": server.publish(
                gzip.compress(page), headers={"Content-Encoding": "gzip"}
            ),
        }
        for name, url in urls.items():
            # html2text's default method, a regular expression, is urlwatch's fastest.
            (directory / "urls.yaml").write_text(f"url: {url}\nfilter: [html2text]\n")
            urlwatch = [str(Path(sys.executable).with_name("urlwatch")), "--urls", "urls.yaml"]
            commands = urlwatch, [ROTA, "watch", "url", url]
            # Interleaved, so that load affects both. The first round fills urlwatch's cache.
            rounds = [
                [time_process(command, directory) for command in commands]
                for _ in range(ROUND_COUNT + 1)
            ][1:]
            for index, clock in enumerate(("elapsed", "CPU")):
                urlwatch_ms = statistics.median(peer[index] for peer, _ in rounds)
                rota_ms = statistics.median(own[index] for _, own in rounds)
                yield Measurement(f"{name}, {clock}: urlwatch", urlwatch_ms, "ms")
                target = PerformanceTarget(urlwatch_ms / 2, "half of urlwatch's")
                yield Measurement(f"{name}, {clock}: Rota", rota_ms, "ms", target)
