"""Scenarios in which two disconnected owner devices edit one session's calendar."""

from rota.v1.schedule_pb2 import ListRoutinesRequest
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until

SESSION = "server/garden"


def start_fleet(new_machine, **server_options):
    """Return two owner devices and an agent machine, which all hold the routines A to D."""
    laptop = new_machine(up=["--mesh", find_free_address()]).start()
    tablet, server = new_machine("tablet"), new_machine("server", **server_options)
    tablet.run_cli("join", stdin=laptop.run_cli("machine", "add", "tablet", "--owner").stdout)
    server.run_cli("join", stdin=laptop.run_cli("machine", "add", "server").stdout)
    tablet.start()
    server.start().add_session("garden", grant=False)
    wait_until(lambda: laptop.run_json("session", "list"), "the announcement")
    laptop.run_cli("session", "grant", SESSION)
    for title in "ABCD":
        laptop.add_routine(SESSION, title, prompt="Look.")
    for machine in tablet, server:
        wait_until(lambda machine=machine: len(get_routines(machine)) == 4, "the routines")
    return laptop, tablet, server


def get_routines(machine):
    listings = machine.schedule.ListRoutines(ListRoutinesRequest(all=True)).routines
    return {
        listing.standing.newest.routine.title: listing.standing.newest.routine
        for listing in listings
    }


def check_concurrent_edits_merge(laptop, tablet, server):
    tablet.stop()
    laptop.run_cli("pause", "A")
    laptop.run_cli("rm", "B")
    laptop.run_cli("edit", "C", "--prompt", "New.", "--location", "Shed")
    laptop.run_cli("skip", "D")
    skipping_schedule = get_routines(laptop)["D"].schedule
    laptop.stop()
    tablet.start()
    for title in "ABCD":
        tablet.run_cli("edit", title, "--description", "Notes")
    tablet.run_cli("edit", "C", "--location", "Attic")
    laptop.start()

    def is_merged(machine):
        routine_a, routine_b, routine_c, routine_d = map(get_routines(machine).get, "ABCD")
        return (
            {routine.description for routine in (routine_a, routine_b, routine_c, routine_d)}
            == {"Notes"}
            and (routine_a.enabled, routine_b.removed, routine_c.prompt, routine_c.location)
            == (False, True, "New.", "Attic")
            and routine_d.schedule == skipping_schedule
        )

    wait_until(lambda: all(map(is_merged, (laptop, tablet, server))), "the merge")
    for device in laptop, tablet:
        assert "location: Shed → Attic" in device.run_cli("inbox").stdout


def check_offline_writes_migrate_to_new_calendar(laptop, tablet, server):
    tablet.stop()
    laptop.run_cli("session", "grant", SESSION, "--new-calendar")
    laptop.stop()
    tablet.start().add_routine(SESSION, "Late", prompt="Look.")
    tablet.run_cli("session", "pause", SESSION)
    laptop.start()

    def has_late_writes(machine):
        return "Late" in get_routines(machine) and machine.get_session(SESSION).policy.paused

    wait_until(lambda: all(map(has_late_writes, (laptop, server, tablet))), "the late writes")
    assert tablet.get_session(SESSION).calendar_id == server.get_session(SESSION).calendar_id
