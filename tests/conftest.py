"""Fixtures that start the real services."""

import pytest

_LOG_TAIL_CHARS = 8_000


@pytest.fixture
def new_machine(tmp_path):
    """A factory of unstarted machines, which are stopped after the test."""
    from tests.support.machine import Machine

    machines = []

    def create_machine(name="laptop", **options):
        machines.append(Machine(tmp_path / name, name=name, **options))
        return machines[-1]

    yield create_machine
    for machine in machines:
        machine.stop()


@pytest.fixture
def machine(new_machine):
    """A running machine that no other test uses."""
    return new_machine().start()


@pytest.fixture(scope="module")
def shared_machine(tmp_path_factory):
    """One running machine for a whole module. Each test should use a session of its own."""
    from tests.support.machine import Machine

    with Machine(tmp_path_factory.mktemp("shared")) as machine:
        yield machine


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        from tests.support.machine import Machine

        for machine in Machine.running:
            report.sections.append(
                (f"Log of {machine.name}", machine.read_log()[-_LOG_TAIL_CHARS:])
            )
    return report
