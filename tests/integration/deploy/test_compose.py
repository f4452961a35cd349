"""compose.yaml deployed as an owner device, a machine with two cages, and a relay VPS.

The tests share state and run in order, because three hosts take a minute to start.
"""

import json
import secrets
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from types import SimpleNamespace
from urllib.request import HTTPCookieProcessor, build_opener, urlopen

import pytest

from tests.support import compose, otlp
from tests.support.compose import ComposeHost, run_docker
from tests.support.paths import CHECKOUT
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.compose, pytest.mark.timeout(2_400)]

# Every private text in these tests contains this marker.
PRIVATE_MARKER = "walrus"
HEARTBEAT_INTERVAL_S = 3
STATE_DIRECTORY = "/var/lib/rota"
SESSION_SOCKET = "/run/rota/socket/rota.sock"
# A client that uses only the generated stubs.
CLIENT_SCRIPT = f"""
import grpc, sys
from google.protobuf.json_format import Parse
from rota.v1.schedule_pb2 import ApplyRequest
from rota.v1.schedule_pb2_grpc import ScheduleStub

try:
    stub = ScheduleStub(grpc.insecure_channel("unix:{SESSION_SOCKET}"))
    response = stub.Apply(Parse(sys.stdin.read(), ApplyRequest()))
    print(response.results[0].listing.standing.newest.routine.id)
except grpc.RpcError as error:
    print(error.code().name)
"""
DELIVERY_NODE_SCRIPT = """
import signal, types
from tests.support.transports import FakeWakuNode

FakeWakuNode(types.SimpleNamespace(receive_frame=lambda topic, _: print(topic)), "0.0.0.0:8645")
print("ready")
signal.pause()
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    compose.require_engine()
    compose.find_compose()
    base, wheels = _run_concurrently(compose.ensure_base_image, compose.ensure_wheel_directory)
    prefix, directory = f"rota-test-{secrets.token_hex(3)}", tmp_path_factory.mktemp("hosts")
    image, cage_image, collector = f"{prefix}-rota", f"{prefix}-cage", f"{prefix}-collector"
    tracing_settings = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector}:4317",
        "OTEL_BSP_SCHEDULE_DELAY": "500",
        "OTEL_METRIC_EXPORT_INTERVAL": "3000",
    }
    with compose.create_labelled_image(base, prefix) as labelled_base, ExitStack() as cleanup:
        settings = {"ROTA_BASE": labelled_base, "ROTA_IMAGE": image, "ROTA_CAGE_IMAGE": cage_image}
        run_docker("network", "create", "--internal", network := f"{prefix}-wan")
        cleanup.callback(run_docker, "network", "rm", network, status=None)

        def create_host(name, **extra_settings):
            return ComposeHost(
                directory, name, prefix=prefix, network=network, settings=settings | extra_settings
            )

        laptop, crib, vps = hosts = (
            create_host("laptop"),
            create_host("crib", **tracing_settings),
            create_host("vps"),
        )
        cleanup.callback(_run_concurrently, *(host.remove for host in hosts))
        shutil.copytree(wheels, laptop.directory / "wheels")
        try:
            laptop.start()
            cleanup.callback(run_docker, "rm", "--force", collector, status=None)
            run_docker(
                *("run", "--detach", "--name", collector, "--network", network),
                *("--volume", f"{otlp.__file__}:/otlp.py:ro", image),
                *("python", "/otlp.py", collector, "4317"),
            )
            tokens = [
                laptop.run_script("rota", "machine", "add", *arguments).stdout.strip()
                for arguments in (("vps", "--bridge", "--address", "vps.test"), ("crib",))
            ]
            _run_concurrently(
                lambda: vps.run_script("join", "vps", stdin=tokens[0]),
                lambda: crib.run_script("join", "machine", stdin=tokens[1]),
            )
            crib.run_script("add-session", "scout", "--agent-cmd", "cat")
            wait_until(lambda: len(_get_session_states(laptop)) == 3, "the machine's sessions")
            for session in "crib/main", "crib/scout":
                laptop.run_json("session", "grant", session)
            wait_until(
                lambda: set(_get_session_states(laptop).values()) == {"active"}, "the grants"
            )
        except BaseException:
            print(*(host.read_logs()[-6000:] for host in hosts), sep="\n")
            raise
        yield SimpleNamespace(
            laptop=laptop,
            crib=crib,
            vps=vps,
            hosts=hosts,
            create_host=create_host,
            image=image,
            tokens=tokens,
            network=network,
            read_exports=lambda: otlp.ExportLog.from_output(run_docker("logs", collector)),
        )


@pytest.fixture
def extra_host(fleet):
    """An additional host with no started containers."""
    host = fleet.create_host(f"new{secrets.token_hex(2)}", ROTA_HEALTH_INTERVAL="3s")
    yield host
    print(host.read_logs()[-6000:])
    host.remove()


def _run_concurrently(*jobs):
    with ThreadPoolExecutor() as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def _get_session_states(host):
    return {session["full_name"]: session["state"] for session in host.run_json("session", "list")}


def _get_routine_titles(host):
    return {routine["title"] for routine in host.run_json("list", "--all")}


def _apply_in_cage(host, cage, **change):
    request = json.dumps({"request_id": secrets.token_hex(8), "changes": [change]})
    return run_docker(
        "exec", "-i", host.get_container_name(cage), "python", "-c", CLIENT_SCRIPT, stdin=request
    )


def _read_mnemonics(host):
    identity = json.loads(host.run_shell("sync", f"cat {STATE_DIRECTORY}/sync/identity.json"))
    return list(filter(None, (identity["machineWords"], identity["membership"].get("ownerWords"))))


def _get_reachable_machines(host):
    return {item["name"] for item in host.run_json("machine", "list") if item["reachable"]}


def test_default_deployment_is_owner_device_with_caged_session(fleet):
    laptop = fleet.laptop
    version_command = "claude --version && git --version && gh --version"
    laptop.run_json(
        "add", "Tools", "-s", "laptop/main", "--when", "in 1d", "--run", version_command
    )
    run = laptop.run_json("run", "Tools")
    assert run["outcome"] == "ok"
    assert "Claude Code" in run["result"]

    link = laptop.run_json("console")["url"]
    assert link.startswith(f"http://127.0.0.1:{laptop.console_port}/")
    with build_opener(HTTPCookieProcessor).open(link) as page:
        assert "Rota" in page.read().decode()


def test_containers_have_only_required_privileges_and_mounts(fleet):
    core = {"sync", "toolgate", "runner"}
    expected = (
        core | {"console", "cage-main"},
        core | {"otlp", "cage-main", "cage-scout"},
        core | {"bridge"},
    )
    mounts = {
        "sync": "sync socket-sync-owner socket-sync-runner socket-sync-toolgate socket-sync-bridge",
        "toolgate": "socket-sync-toolgate socket-toolgate socket-otlp session-main session-scout",
        "runner": "runner socket-runner socket-sync-runner socket-toolgate",
        "console": "console socket-console socket-sync-owner",
        "bridge": "bridge socket-bridge socket-sync-bridge",
        "otlp": "socket-otlp",
        "cage-main": "session-main home-main work-main",
        "cage-scout": "session-scout home-scout work-scout",
    }
    for host, services in zip(fleet.hosts, expected, strict=True):
        containers = host.inspect_containers()
        assert containers.keys() == services
        for service, container in containers.items():
            config = container["HostConfig"]
            assert (config["ReadonlyRootfs"], config["CapDrop"]) == (True, ["ALL"])
            assert config["RestartPolicy"]["Name"] == "unless-stopped"
            assert container["State"]["Health"]["Status"] == "healthy", service
            assert container["Config"]["User"] == "rota"
            assert (config["NetworkMode"] == "none") == (service == "toolgate")
            assert {
                item.get("Name", item["Destination"]).removeprefix(f"{host.project}_")
                for item in container["Mounts"]
            } <= {*mounts[service].split(), *["/run/secrets/token"] * (service == "sync")}


def test_only_mesh_port_is_public_by_default(fleet):
    defaults = "--env-file", "/dev/null", "--file", "compose.yaml", "--profile", "*"
    model = json.loads(fleet.laptop.run_compose(*defaults, "config", "--format", "json").stdout)
    assert {
        (name, port.get("host_ip"), port["published"])
        for name, service in model["services"].items()
        for port in service.get("ports", ())
    } == {("sync", None, "7392"), ("console", "127.0.0.1", "7393"), ("bridge", "127.0.0.1", "7394")}


def test_routine_added_in_cage_runs_there_and_replicates_to_owner(fleet):
    laptop, crib = fleet.laptop, fleet.crib
    draft = {"title": "Proof", "when": "in 5s", "run": f"echo {PRIVATE_MARKER} > proof; hostname"}
    routine = _apply_in_cage(crib, "cage-scout", put=draft)

    (notice,) = wait_until(
        lambda: [
            item for item in laptop.run_json("inbox") if "Proof" in item["title"] + item["text"]
        ],
        "the notice",
    )
    assert notice["session"] == "crib/scout"
    (run,) = wait_until(lambda: laptop.run_json("runs", routine), "the result")
    assert (run["outcome"], run["result"]) == ("ok", crib.run_shell("cage-scout", "hostname"))
    assert crib.run_shell("cage-scout", "cat /work/proof") == PRIVATE_MARKER
    assert crib.run_shell("cage-main", "ls /work") == ""


def test_cage_has_only_own_socket_and_no_keys(fleet):
    crib = fleet.crib
    find_command = "find / -path /proc -prune -o -path /sys -prune -o"
    find_expression = (
        r"\( -type s -o -name identity.json -o -name '*.db' -o -path '/run/secrets/*' \)"
    )
    for cage in "cage-main", "cage-scout":
        assert (
            crib.run_shell(cage, f"{find_command} {find_expression} -print", status=None)
            == SESSION_SOCKET
        )
        assert crib.run_shell(cage, f"find {STATE_DIRECTORY} -type f") == ""
        assert crib.run_shell(cage, "id -u; grep CapBnd /proc/self/status").split() == [
            *("1000", "CapBnd:", "0" * 16)
        ]
        crib.run_shell(cage, f"rm {SESSION_SOCKET}", status=1)
        assert crib.inspect_containers()[cage]["NetworkSettings"]["Networks"].keys() == {
            f"{crib.project}_{cage}"
        }

    draft = {"title": "Astray", "when": "in 1h", "notify": "x"}
    assert _apply_in_cage(crib, "cage-main", session="scout", put=draft) == "FAILED_PRECONDITION"
    assert json.loads(crib.run_shell("cage-main", "rota list --all --json")) == []


def test_uncaged_session_in_runner_container_is_rejected(fleet):
    add_arguments = "session", "add", "loose", "--cage", "none", "--dir", "/work"
    assert "deploy/add-session" in fleet.crib.run_script("rota", *add_arguments, status=1).stderr


def test_vps_serves_feed_and_connects_to_delivery_node(fleet):
    vps = fleet.vps
    proxy_options = "--listen", "0.0.0.0:7394", "--behind-proxy", "--url", "https://vps.test"
    link = vps.run_json("feed", "enable", *proxy_options)["url"]
    published_address = vps.run_compose("port", "bridge", "7394").stdout.strip()

    def fetch_feed():
        with urlopen(link.replace("https://vps.test", f"http://{published_address}")) as response:
            return response.read().decode()

    wait_until(lambda: "SUMMARY:Tools" in fetch_feed(), "the owner's routine in the feed")

    node = f"{vps.project}-node"
    try:
        run_docker(
            *("run", "--detach", "--name", node, "--network", f"{vps.project}_default"),
            *("--volume", f"{CHECKOUT}/tests/support:/work/tests/support:ro"),
            *("--workdir", "/work", fleet.image, "python", "-uc", DELIVERY_NODE_SCRIPT),
        )
        wait_until(lambda: run_docker("logs", node), "the node to start")
        vps.run_json("bridge", "waku", f"http://{node}:8645")
        wait_until(lambda: "/scala/" in run_docker("logs", node), "a frame to be published")
        vps.run_json("bridge", "waku", "--off")
    finally:
        run_docker("rm", "--force", node, status=None)


def test_collector_receives_connected_traces(fleet):
    laptop = fleet.laptop
    check = f"rota list --json > /dev/null; echo {PRIVATE_MARKER}"
    routine = (
        "Ask",
        "-s",
        "crib/scout",
        "--when",
        "in 1d",
        "--prompt",
        PRIVATE_MARKER,
        "--check",
        check,
    )
    laptop.run_json("add", *routine)
    run = laptop.run_json("run", "Ask")
    assert run["outcome"] == "ok"

    listing = "toolgate:Schedule/ListRoutines > sync:Schedule/ListRoutines"
    steps = f"checks > {listing}", "invoke_agent scout", "write_back > sync:Runner/Record"
    expected = {f"runner:run > runner:{step}" for step in steps}
    wait_until(
        lambda: fleet.read_exports().list_span_paths(run["trace_id"]) >= expected, "the run's trace"
    )
    exports = fleet.read_exports()
    (apply_span,) = exports.list_spans(service="toolgate", name="Schedule/Apply", failed=False)
    assert "toolgate:Schedule/Apply > sync:Schedule/Apply" in exports.list_span_paths(
        apply_span.trace_id
    )
    for metric in "rota.runs", "rota.lateness", "rota.sync.lag":
        wait_until(lambda: fleet.read_exports().list_metric_points(metric), metric)  # noqa: B023


def test_traces_logs_and_files_contain_no_secret(fleet):
    recorded_text = fleet.read_exports().raw_bytes.decode(errors="replace") + "".join(
        host.read_logs() for host in fleet.hosts
    )
    assert "mesh.connected" in recorded_text
    for secret in (
        PRIVATE_MARKER,
        *fleet.tokens,
        *(item for host in fleet.hosts for item in _read_mnemonics(host)),
    ):
        assert secret[-40:] not in recorded_text
    assert (fleet.crib.directory / "secrets" / "token").read_text() == ""


def test_crashes_partition_and_restart_lose_no_write_and_repeat_no_run(fleet):
    laptop, crib = fleet.laptop, fleet.crib
    routine_options = (
        "--when",
        f"every {HEARTBEAT_INTERVAL_S}s",
        "--run",
        'echo "$ROTA_DUE" >> beats',
    )
    laptop.run_json("add", "Beat", "-s", "crib/scout", *routine_options)
    written_titles = set()

    def read_heartbeats():
        return crib.run_shell("cage-scout", "cat /work/beats", status=None).split()

    def wait_for_heartbeat():
        count = len(read_heartbeats())
        wait_until(lambda: len(read_heartbeats()) > count, "another heartbeat")

    def add_event_as_owner(title):
        laptop.run_json("add", title, "-s", "crib/scout", "--when", "in 2d")
        written_titles.add(title)

    def kill_services(host):
        for service, original in host.inspect_containers().items():
            add_event_as_owner(f"Before {host.name} lost {service}")
            # Killed from inside, as in a crash: Docker does not restart after `docker kill`.
            host.run_shell(service, "kill -9 $(cut -d' ' -f1 /proc/1/task/1/children)", status=None)
            wait_until(lambda: _has_restarted(original), f"{service} to restart")  # noqa: B023, RUF100
            if host is crib:
                wait_for_heartbeat()

    wait_for_heartbeat()
    _run_concurrently(
        lambda: kill_services(crib), lambda: [kill_services(laptop), kill_services(fleet.vps)]
    )

    run_docker("network", "disconnect", fleet.network, crib.get_container_name("sync"))
    add_event_as_owner("By the owner, apart")
    crib.run_shell("cage-scout", "rota add 'By the agent, apart' --when 'in 2d'")
    written_titles.add("By the agent, apart")
    wait_for_heartbeat()
    assert "By the owner, apart" not in _get_routine_titles(crib)
    assert "By the agent, apart" not in _get_routine_titles(laptop)
    run_docker("network", "connect", fleet.network, crib.get_container_name("sync"))
    wait_until(
        lambda: _get_routine_titles(laptop) >= written_titles <= _get_routine_titles(crib),
        "the merge",
        timeout_s=120,
    )

    _run_concurrently(*(host.stop for host in fleet.hosts))
    _run_concurrently(*(host.start for host in fleet.hosts))
    wait_for_heartbeat()
    assert (
        _get_routine_titles(laptop)
        >= written_titles
        <= _get_routine_titles(crib) & _get_routine_titles(fleet.vps)
    )

    laptop.run_json("pause", "Beat")
    wait_until(lambda: not crib.run_json("show", "Beat")["enabled"], "the pause")

    def get_runs_if_complete():
        executed_dues, runs = read_heartbeats(), laptop.run_json("runs", "Beat", "--limit", "1000")
        return {_to_epoch_seconds(due) for due in executed_dues} <= {
            _to_epoch_seconds(run["due"]) for run in runs
        } and runs

    runs = wait_until(get_runs_if_complete, "a record of each beat")
    executed_dues = [_to_epoch_seconds(due) for due in read_heartbeats()]
    outcomes_by_due = {_to_epoch_seconds(run["due"]): run["outcome"] for run in runs}
    assert len(set(executed_dues)) == len(executed_dues)
    assert len(outcomes_by_due) == len(runs)
    assert {due for due, outcome in outcomes_by_due.items() if outcome == "ok"} <= set(
        executed_dues
    )
    assert {outcomes_by_due[due] for due in executed_dues} <= {"ok", "interrupted"}
    assert (
        sum(run["count"] for run in runs)
        == (max(outcomes_by_due) - min(outcomes_by_due)) // HEARTBEAT_INTERVAL_S + 1
    ), runs


def _has_restarted(original):
    (current,) = json.loads(run_docker("inspect", original["Id"]))
    return current["RestartCount"] > original["RestartCount"] and not current["State"]["Restarting"]


def _to_epoch_seconds(iso_time):
    return int(datetime.fromisoformat(iso_time).timestamp())


def test_backup_restores_machine_after_volume_deletion(fleet):
    crib, backup_path = fleet.crib, fleet.crib.directory.parent / "crib.tar.gz"
    crib.run_shell("cage-scout", "echo signed in > ~/login")
    titles, mnemonics = _get_routine_titles(crib), _read_mnemonics(crib)
    crib.run_script("rota", "backup", backup_path.name)
    assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600
    assert "not overwritten" in crib.run_script("rota", "backup", backup_path.name, status=1).stderr
    assert (
        "is running" in crib.run_script("rota", "backup", "--restore", backup_path, status=1).stderr
    )

    crib.stop("--volumes")
    crib.run_script("rota", "backup", "--restore", backup_path.name)
    crib.start()
    assert (_get_routine_titles(crib), _read_mnemonics(crib)) == (titles, mnemonics)
    assert crib.run_shell("cage-scout", "cat ~/login") == "signed in"
    wait_until(lambda: "crib" in _get_reachable_machines(fleet.laptop), "the machine to be back")
    assert fleet.laptop.run_json("run", "Ask", "--force")["outcome"] == "ok"


def test_second_owner_device_joins(fleet, extra_host):
    token = fleet.laptop.run_script("rota", "machine", "add", extra_host.name, "--owner").stdout
    extra_host.run_script("join", "owner", stdin=token)
    _assert_is_owner_device(extra_host)
    assert "console" in extra_host.inspect_containers()


def test_mnemonic_and_peer_create_owner_device(fleet, extra_host):
    _, mnemonic = _read_mnemonics(fleet.laptop)
    setup_command = "python", "-m", "rota_sync.setup", "words", "--peer", "vps.test"
    extra_host.run_compose("run", "--rm", "-T", "sync", *setup_command, stdin=mnemonic)
    extra_host.start()
    _assert_is_owner_device(extra_host)
    assert mnemonic not in extra_host.read_logs()


def _assert_is_owner_device(host):
    wait_until(lambda: "Ask" in _get_routine_titles(host), "the other machines' routines")
    wait_until(
        lambda: _get_session_states(host).get(f"{host.name}/main") == "active", "its own session"
    )
    assert host.run_json("run", "Ask", "--force")["outcome"] == "ok"


def test_backup_migrates_machine_between_rota_up_and_compose(extra_host, new_machine):
    with new_machine("desk") as original:
        original.add_session("shop")
        original.add_session("main")
        original.add_routine("shop", "Where", run="pwd")
        original.add_routine("main", "Slow", run="touch began; until [ -e go ]; do sleep 1; done")
        original.run_cli("backup", first_backup := original.directory / "there.tar.gz")

    extra_host.run_script("rota", "backup", "--restore", first_backup, "--no-homes")
    extra_host.start()
    extra_host.run_json("session", "set", "main", "--cage", "worker", "--dir", "/work")

    # A command that is running in another cage must survive the toolgate's restart.
    def finish_run_when_toolgate_stops():
        try:
            wait_until(
                lambda: "stop.waiting" in extra_host.read_logs(), "the restart", timeout_s=120
            )
        finally:
            extra_host.run_shell("cage-main", "touch go")

    def add_shop_session():
        wait_until(lambda: extra_host.run_shell("cage-main", "ls"), "the command to begin")
        extra_host.run_script("add-session", "--existing", "shop")

    extra_host.run_compose("up", "--detach", "--wait")
    slow_run, *_ = _run_concurrently(
        lambda: extra_host.run_json("run", "Slow"), add_shop_session, finish_run_when_toolgate_stops
    )
    assert slow_run["outcome"] == "ok"
    assert extra_host.run_json("run", "Where")["result"] == "/work"

    extra_host.run_script("rota", "backup", second_backup := original.directory / "back.tar.gz")
    extra_host.stop()
    restored_machine = new_machine("after")
    restored_machine.run_cli("backup", "--restore", second_backup)
    restored_machine.start().run_cli(
        "session", "set", "shop", "--cage", "none", "--dir", original.directory / "work"
    )
    restored_machine.run_now("Where")
    assert [run.result for run in restored_machine.list_runs("Where")] == [
        "/work",
        str(original.directory / "work"),
    ]
