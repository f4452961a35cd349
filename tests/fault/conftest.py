from uuid import uuid4

import pytest

from rota.v1.notice_pb2 import Target
from tests.support.servers import NotificationRecorder
from tests.support.unsupervised_services import UnsupervisedMachine


@pytest.fixture(scope="module")
def recorder():
    with NotificationRecorder() as server:
        yield server


@pytest.fixture(scope="module")
def _services(tmp_path_factory, recorder):
    with UnsupervisedMachine(tmp_path_factory.mktemp("crashes")) as services:
        services.fleet.PutTarget(Target(name="phone", url=recorder.url))
        yield services


@pytest.fixture
def services(_services):
    return _services.start()


@pytest.fixture
def session():
    """A unique session name."""
    return f"s{uuid4().hex[:8]}"
