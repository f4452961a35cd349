"""The limits in docs/limits.md equal the constants in the code."""

import importlib
import re

from tests.support.paths import CHECKOUT

PAGE = CHECKOUT / "docs" / "limits.md"
UNITS = {
    "KiB": [1024],
    "MiB": [1024**2],
    "GiB": [1024**3],
    "s": [1, 1000],
    "min": [60_000],
    "h": [3_600_000],
    "days": [86_400_000],
    "%": [0.01],
    "an hour": [1 / 3600],
    "": [1],
}
FIGURE = re.compile(rf"(\d[\d,]*(?:\.\d+)?) ?({'|'.join(UNITS)})(?!\w)")


def parse_figures(text):
    matches = FIGURE.findall(text)
    return {
        round(float(n.replace(",", "")) * factor, 9)
        for n, unit in matches
        for factor in UNITS[unit]
    }


def test_documented_limits_match_constants():
    rows = [line.split("|")[1:-1] for line in PAGE.read_text().splitlines() if line.endswith("` |")]
    assert len(rows) > 40
    for subject, limit, _, names in rows:
        for name, key in re.findall(r'`([\w.]+)(?:\["(\w+)"\])?`', names):
            if name.startswith("rota"):
                module = importlib.import_module(name)
                continue
            value = getattr(module, name)
            values = [value[key]] if key else value.values() if isinstance(value, dict) else [value]
            assert {round(number, 9) for number in values} <= parse_figures(limit), (subject, name)
