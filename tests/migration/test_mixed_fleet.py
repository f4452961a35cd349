"""A machine that runs the released commit stays correct in a fleet with an upgraded one."""

import pytest

from tests.support import two_owner_devices
from tests.support.machine import ROTA
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

FUTURE = "daily at 08:00 starting 2099-01-01"
COMPARED_KEYS = ("title", "enabled", "next", "prompt", "run", "checks")


def list_routines(machine):
    routines = machine.run_json("list", "--all")
    return {item["id"]: [item[key] for key in COMPARED_KEYS] for item in routines}


def wait_until_converged(first, second):
    wait_until(lambda: list_routines(first) == list_routines(second), "equal routines")


def join_fleet(owner, machine, *options):
    token = owner.run_cli("machine", "add", machine.name, *options).stdout
    machine.run_cli("join", stdin=token)
    return machine.start()


def add_session(machine, name):
    (directory := machine.directory / name).mkdir()
    agent = ["--agent", "command", "--agent-cmd", "cat >/dev/null; echo Done."]
    machine.run_cli("session", "add", name, "--dir", directory, "--cage", "none", *agent)
    return directory


@pytest.mark.parametrize("released_role", ["owner", "agent"])
def test_remote_session_works_across_versions(released_rota, new_machine, released_role):
    executables = {"owner": ROTA, "agent": ROTA, released_role: released_rota}
    laptop = new_machine(
        up=["--mesh", find_free_address()], executable=executables["owner"]
    ).start()
    crib = join_fleet(laptop, new_machine("crib", executable=executables["agent"]))
    directory = add_session(crib, "scout")
    wait_until(
        lambda: laptop.run_cli("session", "grant", "crib/scout", status=None).returncode == 0
    )
    wait_until(lambda: laptop.run_json("session", "list")[0]["state"] == "active")

    (directory / "input").write_text("1\n")
    laptop.run_cli("add", "Look", "--when", FUTURE, "--check", "cat input", "--prompt", "Look.")
    laptop.run_cli(
        "add", "Count", "--when", FUTURE, "--run", "echo x | tee -a count", "--report", "always"
    )
    crib.run_cli("add", "Remind", "--when", FUTURE, "--notify", "Hello.", inside="scout")
    wait_until_converged(laptop, crib)
    assert [laptop.run_json("run", "Look")["outcome"] for _ in range(2)] == ["ok", "unchanged"]
    assert laptop.run_json("run", "Count")["outcome"] == "ok"
    assert "Done." in laptop.run_cli("say", "crib/scout", "Hello?").stdout
    assert ["Remind" in item["title"] + item["text"] for item in laptop.run_json("inbox")] == [True]

    for arguments in ["skip", "Look"], ["pause", "Count"], ["rm", "Remind"]:
        laptop.run_cli(*arguments)
    wait_until_converged(laptop, crib)
    assert [item["title"] for item in crib.run_json("list") if item["enabled"]] == ["Look"]
    assert crib.run_json("show", "Look")["next"][0].startswith("2099-01-02T08:00")
    assert (directory / "count").read_text() == "x\n"
    assert laptop.run_json("health")["healthy"] and crib.run_json("health")["healthy"]


def test_concurrent_owner_edits_merge_on_released_device(released_rota, new_machine):
    laptop = new_machine(up=["--mesh", find_free_address()]).start()
    desktop = join_fleet(laptop, new_machine("desktop", executable=released_rota), "--owner")
    add_session(laptop, "shop")
    laptop.run_cli("add", "Review", "--when", FUTURE, "--prompt", "Old.")
    wait_until(lambda: desktop.run_json("list"), "the routine to replicate")

    desktop.stop()
    laptop.run_cli("pause", "Review")
    laptop.stop()
    desktop.start().run_cli("edit", "Review", "--prompt", "New.")
    laptop.start()

    def is_merged(machine):
        routine = machine.run_json("show", "Review")
        return (routine["enabled"], routine["prompt"]) == (False, "New.")

    wait_until(lambda: is_merged(laptop) and is_merged(desktop), "both edits on both devices")
    assert "state: enabled → paused" in laptop.run_cli("inbox").stdout


def test_released_owner_edit_keeps_a_commands_output_setting(released_rota, new_machine):
    laptop = new_machine(up=["--mesh", find_free_address()]).start()
    desktop = join_fleet(laptop, new_machine("desktop", executable=released_rota), "--owner")
    add_session(laptop, "shop")
    laptop.run_cli("add", "Count", "--when", FUTURE, "--run", "echo x", "--report", "always")
    wait_until(lambda: desktop.run_json("list"), "the routine to replicate")

    desktop.run_cli("edit", "Count", "--description", "Notes")

    def get_fields():
        routine = laptop.run_json("show", "Count")
        return routine["description"], routine["report"]

    wait_until(lambda: get_fields() == ("Notes", "always"), "the edit, with the report setting")


@pytest.mark.parametrize(
    "check_scenario",
    [
        two_owner_devices.check_concurrent_edits_merge,
        two_owner_devices.check_offline_writes_migrate_to_new_calendar,
    ],
)
def test_released_agent_machine_follows_two_owners(released_rota, new_machine, check_scenario):
    check_scenario(*two_owner_devices.start_fleet(new_machine, executable=released_rota))
