"""A restore does not revive access that was revoked after the backup."""

import urllib.error

from tests.support.console import ConsoleClient
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until


def get_http_status(url):
    def send_request():
        try:
            return ConsoleClient().get(url).status
        except urllib.error.URLError:
            return None

    return wait_until(send_request, f"a response from {url}")


def test_restore_preserves_logout_rotation_and_removals(new_machine, tmp_path):
    machine = new_machine(up=["--console", find_free_address()]).start()
    browser = ConsoleClient().log_in(machine)
    revoked_url = machine.run_json("feed", "enable", "--listen", find_free_address())["url"]
    machine.run_cli("machine", "add", "crib")
    machine.run_cli("notify", "add", f"json://{find_free_address()}/", "--name", "phone")
    machine.run_cli("backup", backup_path := tmp_path / "backup.tar.gz")

    machine.run_cli("console", "--logout")
    current_url = machine.run_json("feed", "rotate")["url"]
    machine.run_cli("machine", "remove", "crib")
    machine.run_cli("notify", "remove", "phone")
    machine.stop()
    output = machine.run_cli("backup", "--restore", backup_path, "--replace").stdout

    machine.start()
    assert (get_http_status(revoked_url), get_http_status(current_url)) == (404, 200)
    assert ConsoleClient().log_in(machine).base_url
    assert browser.get(browser.base_url).status == 401
    assert [item["name"] for item in machine.run_json("machine", "list")] == ["laptop"]
    assert machine.run_json("notify", "list") == []
    assert "login has ended" in output and "links were replaced" not in output
    machine.stop()

    replacement = new_machine("replacement")
    assert "links were replaced" in replacement.run_cli("backup", "--restore", backup_path).stdout
    new_url = replacement.start().run_json("feed", "enable")["url"]
    assert [get_http_status(url) for url in (revoked_url, current_url, new_url)] == [404, 404, 200]
