"""A home and a backup written by the released commit open whole."""

import shutil
from types import SimpleNamespace

import pytest

from tests.support.console import ConsoleClient
from tests.support.machine import Machine
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

FUTURE = "2099-01-01 08:00"
QUERIES = [
    ["list", "--all"],
    ["runs"],
    ["inbox"],
    ["history", "Weed"],
    ["conversation", "garden"],
    ["session", "show", "garden"],
    ["notify", "list"],
    ["machine", "list"],
]
# Prose that is derived from stored values, and may be worded differently by a later release. A
# command's `report` is derived too: the released "always" behaved as "failure", and is shown as it.
DERIVED_KEYS = {"cost_note", "advice", "when", "last_contact_ms", "report"}


def populate_home(machine):
    (directory := machine.directory / "garden").mkdir()
    (directory / "soil").write_text("dry\n")
    agent = ["--agent", "command", "--agent-cmd", "cat >/dev/null; echo Watered."]
    machine.run_cli("session", "add", "garden", "--dir", directory, "--cage", "none", *agent)
    machine.run_cli("session", "set", "garden", "--secret", "TAP=dummy-tap-key", "--max-wakes", "7")
    machine.run_cli("add", "Water", "--when", FUTURE, "--check", "cat soil", "--prompt", "Water.")
    machine.run_cli("add", "Key", "--when", FUTURE, "--run", 'test "${#TAP}" = 13')
    machine.run_cli(
        "add", "Weed", "--when", "weekdays at 07:30 starting 2099-01-01", "--run", "true"
    )
    machine.run_cli("add", "Prune", "--when", FUTURE, "--notify", "Prune.")
    machine.run_cli("add", "Sow", "--when", FUTURE, "--notify", "Sow.", inside="garden")
    for arguments in ["skip", "Weed"], ["pause", "Weed"], ["rm", "Prune"], ["run", "Water"]:
        machine.run_cli(*arguments)
    machine.run_cli("say", "garden", "How is it?")
    wait_until(
        lambda: 'added "Sow"' in machine.run_cli("conversation", "garden").stdout, "the note"
    )
    machine.run_cli("machine", "add", "crib")
    machine.run_cli("notify", "add", "phone", f"json://{find_free_address()}/")
    return machine.run_json("feed", "enable", "--listen", find_free_address())["url"]


@pytest.fixture(scope="module")
def released(released_rota, tmp_path_factory):
    """A stopped home of the released commit, its backup, and its responses to `QUERIES`."""
    directory = tmp_path_factory.mktemp("released-home")
    with Machine(directory, executable=released_rota) as machine:
        feed_url = populate_home(machine)
        responses = [machine.run_json(*query) for query in QUERIES]
        machine.run_cli("backup", backup_path := directory / "backup.tar.gz")
    assert all(responses)
    return SimpleNamespace(
        home=machine.home.root, backup_path=backup_path, responses=responses, feed_url=feed_url
    )


def project_keys(value, template):
    """Reduce `value` to the stored keys of `template`, since a release may add keys."""
    if isinstance(template, dict):
        keys = template.keys() - DERIVED_KEYS - ({"cost"} if "next" in template else set())
        return {key: project_keys(value[key], template[key]) for key in keys}
    if isinstance(template, list) and len(value) == len(template):
        return list(map(project_keys, value, template))
    return value


def assert_opens_whole(machine, released):
    for query, expected in zip(QUERIES, released.responses, strict=True):
        assert project_keys(machine.run_json(*query), expected) == project_keys(
            expected, expected
        ), query
    assert machine.run_json("run", "Water")["outcome"] == "unchanged"
    assert machine.run_json("run", "Key")["outcome"] == "ok"
    machine.run_cli("resume", "Weed")
    assert machine.run_json("show", "Weed")["next"][0].startswith("2099-01-02T07:30")


def test_released_home_opens_whole(released, new_machine):
    machine = new_machine()
    shutil.copytree(
        released.home, machine.home.root, ignore=shutil.ignore_patterns("*.sock", "run")
    )
    assert_opens_whole(machine.start(), released)
    assert "SUMMARY:Water" in ConsoleClient().get(released.feed_url).text


def test_released_backup_opens_whole(released, new_machine):
    machine = new_machine()
    machine.run_cli("backup", "--restore", released.backup_path)
    assert_opens_whole(machine.start(), released)
