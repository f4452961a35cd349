"""One Compose deployment that recovers from hung services and from removed volumes."""

import secrets
import shutil

import pytest

from tests.support import compose
from tests.support.compose import ComposeHost, run_docker
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.compose, pytest.mark.timeout(2_400)]

SUSPEND_SERVICE_COMMAND = "kill -STOP $(cut -d' ' -f1 /proc/1/task/1/children)"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    compose.require_engine()
    compose.find_compose()
    prefix = f"rota-test-{secrets.token_hex(3)}"
    with compose.create_labelled_image(compose.ensure_base_image(), prefix) as base_image:
        settings = {
            "ROTA_BASE": base_image,
            "ROTA_IMAGE": f"{prefix}-rota",
            "ROTA_CAGE_IMAGE": f"{prefix}-cage",
            "COMPOSE_PROFILES": "bridge",
        }
        directory, network = tmp_path_factory.mktemp("hosts"), f"{prefix}-wan"
        host = ComposeHost(directory, "home", prefix=prefix, network=network, settings=settings)
        shutil.copytree(compose.ensure_wheel_directory(), host.directory / "wheels")
        run_docker("network", "create", "--internal", network)
        try:
            host.run_compose("up", "--detach", "--wait")
            host.run_json("add", "Where", "--when", "in 9d", "--run", "pwd")
            yield host
        finally:
            print(host.read_logs()[-6000:])
            host.remove()
            run_docker("network", "rm", network, status=None)


def remove_volume_and_assert_start_fails(host, volume):
    host.stop()
    run_docker("volume", "rm", f"{host.project}_{volume}")
    assert host.run_compose("up", "--detach", status=None).returncode
    assert not host.inspect_containers()
    log = host.run_compose("logs", "check-volumes").stdout
    assert f"The volume `{volume}` is empty" in log
    assert "deploy/rota backup --restore FILE --replace" in log
    assert "docker compose run --rm check-volumes --accept-loss" in log


def test_hung_services_are_restarted_and_reported(host):
    services = "sync", "toolgate", "runner", "console", "bridge"
    assert host.run_json("health")["healthy"]
    for service in services:
        host.run_shell(service, SUSPEND_SERVICE_COMMAND)

    def count_restarts():
        containers = host.inspect_containers()
        return [containers.get(service, {}).get("RestartCount") for service in services]

    wait_until(lambda: all(count_restarts()), "the restarts", timeout_s=180)
    expected = {f"The {service} service on home hung, and was restarted" for service in services}
    wait_until(
        lambda: {item["title"] for item in host.run_json("inbox")} >= expected, "the notices"
    )
    assert host.run_json("run", "Where")["outcome"] == "ok"


@pytest.mark.parametrize("volume", ["sync", "runner"])
def test_removed_volume_blocks_start_until_backup_is_restored(host, volume):
    host.run_script("rota", "backup", backup := f"{volume}.tar.gz")
    remove_volume_and_assert_start_fails(host, volume)
    host.run_compose("stop")
    host.run_script("rota", "backup", "--restore", backup, "--replace")
    host.run_compose("up", "--detach", "--wait")
    assert host.run_json("run", "Where")["result"] == "/work"


def test_accepting_lost_runner_volume_preserves_routines(host):
    remove_volume_and_assert_start_fails(host, "runner")
    host.run_compose("run", "--rm", "check-volumes", "--accept-loss")
    host.run_compose("up", "--detach", "--wait")
    host.run_json("session", "grant", "main", "--new-calendar", "--from", "home/main")
    assert host.run_json("run", "Where")["result"] == "/work"


def test_accepting_lost_sync_volume_creates_new_owner(host):
    remove_volume_and_assert_start_fails(host, "sync")
    host.run_compose("run", "--rm", "check-volumes", "--accept-loss")
    host.run_compose("up", "--detach", "--wait")
    host.run_json("session", "grant", "main")
    host.run_json("add", "New", "--when", "in 9d", "--run", "pwd")
    assert [item["title"] for item in host.run_json("list")] == ["New"]
    assert host.run_json("run", "New")["result"] == "/work"
