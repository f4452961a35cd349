import pytest

from tests.support.runner_harness import RunnerHarness


@pytest.fixture
def harness(tmp_path, caplog):
    with RunnerHarness(tmp_path / "runner") as runner_harness:
        yield runner_harness
    crashes = [record for record in caplog.get_records("call") if record.exc_info]
    assert not crashes, "The runner logged an unexpected exception."
