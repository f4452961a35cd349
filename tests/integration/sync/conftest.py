import pytest

from tests.support.sync_harness import SyncHarness


@pytest.fixture
def harness_factory(tmp_path):
    harnesses = []

    def create_harness(**options):
        harnesses.append(SyncHarness(tmp_path / str(len(harnesses)), **options))
        return harnesses[-1]

    yield create_harness
    for created in harnesses:
        created.close()


@pytest.fixture
def harness(harness_factory):
    return harness_factory()
