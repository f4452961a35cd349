"""Locates other projects' conformance data in ../shared/data."""

import json
import os

import pytest

from tests.support.paths import CHECKOUT

SHARED_DATA = CHECKOUT.parent / "shared" / "data"


def skip_outside_ci(reason):
    """Skip the test or module; in CI, where a skip would hide a missing check, fail it."""
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI requires it", pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def get_shared_data_path(name):
    """Return the path of the file or directory `name`; skip the test or module if absent."""
    path = SHARED_DATA / name
    if not path.exists():
        skip_outside_ci(f"../shared/data/{name} is absent")
    return path


def load_scala_vectors(name):
    """Return the parsed Scala test vectors in scala/`name`.json."""
    return json.loads(get_shared_data_path(f"scala/{name}.json").read_text())
