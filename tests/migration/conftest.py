import pytest

from tests.support.installations import install_released_rota


@pytest.fixture(scope="session")
def released_rota(tmp_path_factory):
    """The `rota` executable of the released commit."""
    return install_released_rota(tmp_path_factory.mktemp("released"))
