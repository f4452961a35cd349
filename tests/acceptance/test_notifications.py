"""Notifications through Apprise to a real ntfy server on loopback."""

import json
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

from rota.v1 import schedule_pb2
from tests.support.ports import find_free_address
from tests.support.programs import require_program
from tests.support.waiting import wait_until


class NtfyServer:
    def __init__(self, directory):
        self._program, self._cache = require_program("ntfy"), directory / "ntfy.db"
        self.address = find_free_address()

    @contextmanager
    def serve(self):
        argv = [self._program, "serve", "--listen-http", self.address, "--cache-file", self._cache]
        # The test's polling would otherwise exceed the server's per-client rate limit.
        argv += ["--visitor-request-limit-burst", "100000"]
        server = subprocess.Popen(argv, stderr=subprocess.DEVNULL)
        try:
            wait_until(lambda: self.fetch_messages() is not None, "ntfy")
            yield
        finally:
            server.terminate()
            server.wait()

    def fetch_messages(self):
        try:
            with build_opener(ProxyHandler({})).open(
                f"http://{self.address}/t0pic/json?poll=1"
            ) as response:
                return [
                    (message["title"], message["message"]) for message in map(json.loads, response)
                ]
        except OSError:
            return None


def test_reply_delivery_to_ntfy_is_retried_after_outage(machine, tmp_path):
    ntfy = NtfyServer(tmp_path)
    machine.add_session("main", agent="command", agent_command="echo woke >> wakes; echo '<b>Grüß'")
    wake_log = machine.directory / "work" / "main" / "wakes"
    routine_id = machine.add_routine("main", "digest", "in 3d", prompt="Go.")
    machine.run_cli("notify", "add", f"ntfy://{ntfy.address}/t0pic")

    def list_deliveries():
        details = machine.schedule.ListRuns(schedule_pb2.ListRunsRequest(routine=routine_id)).runs
        return [(detail.run.outcome, detail.delivery) for detail in details]

    def list_replies():
        return [message for message in ntfy.fetch_messages() if message[0] == "main: digest"]

    with ntfy.serve():
        machine.run_now(routine_id)
        wait_until(lambda: list_deliveries() == [("ok", "sent")], "the first delivery")
        assert list_replies() == [("main: digest", "<b>Grüß")]

    machine.run_now(routine_id)
    wait_until(lambda: "delivery.retrying" in machine.read_log(), "a failed attempt")
    assert list_deliveries()[1] == ("ok", "pending")

    with ntfy.serve():
        wait_until(lambda: list_deliveries()[1] == ("ok", "sent"), "the second delivery")
        assert len(list_replies()) == 2
    assert wake_log.read_text() == "woke\n" * 2
    log = machine.run_cli("log").stdout
    assert "could not be reached" in log
    assert "t0pic" not in log + machine.read_log()
