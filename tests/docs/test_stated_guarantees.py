"""Every test that docs/guarantees.md names exists."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_guarantees_name_existing_tests():
    lines = (TESTS.parent / "docs" / "guarantees.md").read_text().splitlines()
    test_cells = [line.split("|")[2] for line in lines if line.endswith("` |")]
    assert len(test_cells) > 25
    for test_cell in test_cells:
        names = re.findall(r"`(.+?)`", test_cell)
        assert names[0].endswith(".py") and not names[-1].endswith(".py"), test_cell
        for name in names:
            if name.endswith(".py"):
                source = (TESTS / name).read_text()
            else:
                assert f"def {name}(" in source, (
                    f"docs/guarantees.md names {name}, which is undefined."
                )
