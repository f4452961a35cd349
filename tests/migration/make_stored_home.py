"""Stores a home of the current formats: `python -m tests.migration.make_stored_home`.

The real services write it. Its keys are test keys, and the owner's mnemonic is BIP-39's first test
vector. test_stored_homes.py asserts its contents. Never change an earlier archive.
"""

import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from rota.v1.bridge_pb2 import BridgeSettings
from rota.v1.live_pb2 import SayRequest, TickRequest
from rota.v1.notice_pb2 import Target
from rota.v1.schedule_pb2 import ApplyRequest
from rota_bridge.settings import SettingsStore
from rota_console.auth.logins import LoginStore
from rota_runner.triggers.job_cards import state_file
from rota_runner.triggers.job_cards.rules import Job, JobCheckState
from tests.support.unsupervised_services import UnsupervisedMachine

FIXTURE_DIRECTORY = Path(__file__).parent
MNEMONIC = "abandon " * 11 + "about"
DISTANT_TIME = "2099-01-01 08:00"
SESSION_WRITE_REQUEST = ApplyRequest(
    request_id="the-sessions-write",
    changes=[{"put": {"title": "sow", "when": DISTANT_TIME, "notify": "Sow the beans."}}],
)


def populate_home(machine):
    agent = {"agent": "command", "agent_command": "cat >/dev/null; echo Watered."}
    policy = {"max_wakes": 7, "zone": "Europe/Prague"}
    machine.add_session("garden", secrets={"TAP": "for tests"}, policy=policy, **agent)
    machine.run_now(
        machine.add_routine("garden", "water", DISTANT_TIME, prompt="Water.", checks=["echo dry"])
    )
    machine.add_routine("garden", "weed", "weekdays at 07:30", run="echo weeded", enabled=False)
    machine.as_session("garden").Apply(SESSION_WRITE_REQUEST)
    machine.owner.Say(SayRequest(session="garden", text="How is it?"))
    machine.owner.RunTick(TickRequest())

    # One-pass mode sends no notification.
    machine.stop()
    machine.env["ROTA_ONE_PASS"] = "1"
    machine.start().fleet.PutTarget(Target(name="phone", url="json://phone.invalid/"))


def write_auxiliary_files(home):
    jobs = JobCheckState("2027-01-02", 3, {"sow.job.card": Job(1, "hash")})
    state_file.save_state(home.get_state_directory("runner") / "jobs" / "garden.json", jobs)
    SettingsStore(home.bridge_settings, {}).set_component_settings(
        "watch", BridgeSettings(watch={"off": True}).watch
    )
    with closing(LoginStore(home.get_state_directory("console") / "logins.db")) as logins:
        logins.redeem_token(logins.create_link_token(now_ms=1), browser="Firefox", now_ms=1)


def write_archive(machine, path):
    root = machine.home.root
    with closing(sqlite3.connect(root / "runner/runner.db", isolation_level=None)) as database:
        relocation_sql = "CAST(json_set(CAST(json AS TEXT), '$.folder', '/srv/garden') AS BLOB)"
        database.executescript(f"UPDATE setups SET json = {relocation_sql}; VACUUM")

    def strip_metadata(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(path, "x:xz") as archive:
        for file in sorted(root.rglob("*")):
            if file.suffix in (".db", ".json"):
                assert bytes(machine.directory) not in file.read_bytes(), file
                archive.add(file, file.relative_to(root), filter=strip_metadata)


def main():
    path = FIXTURE_DIRECTORY / f"home-{len(list(FIXTURE_DIRECTORY.glob('home-*'))) + 1}.tar.xz"
    with tempfile.TemporaryDirectory() as directory:
        (mnemonic_path := Path(directory, "words")).write_text(MNEMONIC)
        with UnsupervisedMachine(directory, env={"ROTA_WORDS_FILE": str(mnemonic_path)}) as machine:
            populate_home(machine)
        write_auxiliary_files(machine.home)
        write_archive(machine, path)
    print(path)


if __name__ == "__main__":
    main()
