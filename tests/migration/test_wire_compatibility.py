"""Messages that cross machines or are stored stay compatible with the released commit.

Fields are matched by number, so messages and fields may be renamed. If a message is stored as
JSON, a renamed field must keep its key with the `json_name` option.
"""

import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from rota.v1 import bridge_pb2, cage_pb2, live_pb2, mesh_pb2, notice_pb2, run_pb2, schedule_pb2
from tests.support.conformance_data import skip_outside_ci
from tests.support.installations import RELEASED_COMMIT
from tests.support.paths import CHECKOUT

# Each key is a name at the released commit, and never changes.
BINARY_MESSAGES = {
    "SignedCall": mesh_pb2.SignedCall,
    "CallBody": mesh_pb2.CallBody,
    "CallAnswer": mesh_pb2.CallResponse,
    "Invitation": mesh_pb2.Invitation,
    "LiveCall": live_pb2.LiveCall,
    "LiveReply": live_pb2.LiveReply,
    "Notice": notice_pb2.Notice,
    "Target": notice_pb2.Target,
    "Run": run_pb2.Run,
    "ApplyResponse": schedule_pb2.ApplyResponse,
}
JSON_MESSAGES = {
    "StoredIdentity": mesh_pb2.StoredIdentity,
    "StoredBridgeSettings": bridge_pb2.StoredBridgeSettings,
}
# A worker runs in a container or VM, with its own installation of Rota.
REMOTE_SERVICES = {"Mesh": mesh_pb2, "Worker": cage_pb2}


@pytest.fixture(scope="module")
def released_pool(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    command = ["git", "archive", f"{RELEASED_COMMIT}:protos"]
    archive = subprocess.run(command, cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        skip_outside_ci(f"commit {RELEASED_COMMIT} is not in this checkout's history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=directory, check=True)
    paths = [path.relative_to(directory) for path in directory.rglob("*.proto")]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-oall.pb"]
    subprocess.run([*protoc, *paths], cwd=directory, check=True)
    pool = DescriptorPool()
    for file in FileDescriptorSet.FromString((directory / "all.pb").read_bytes()).file:
        pool.Add(file)
    return pool


def describe_fields(message, *, with_json_names=False, prefix=()):
    """Return the encoding of each field, at any depth, by its path of field numbers."""
    encodings = {}
    for field in message.fields:
        path = (*prefix, field.number)
        json_name = field.json_name if with_json_names else None
        encodings[path] = (field.type, field.is_repeated, field.has_presence, json_name)
        if field.message_type:
            encodings |= describe_fields(
                field.message_type, with_json_names=with_json_names, prefix=path
            )
    return encodings


def assert_compatible(released, current, *, with_json_names=False):
    expected = describe_fields(released, with_json_names=with_json_names)
    actual = describe_fields(current, with_json_names=with_json_names)
    assert {path: actual.get(path) for path in expected} == expected, released.name


@pytest.mark.parametrize(("name", "message"), (BINARY_MESSAGES | JSON_MESSAGES).items())
def test_released_fields_keep_their_encoding(released_pool, name, message):
    released = released_pool.FindMessageTypeByName(f"rota.v1.{name}")
    assert_compatible(released, message.DESCRIPTOR, with_json_names=name in JSON_MESSAGES)


@pytest.mark.parametrize("name", REMOTE_SERVICES)
def test_remote_services_keep_their_methods(released_pool, name):
    service = REMOTE_SERVICES[name].DESCRIPTOR.services_by_name[name]
    for released in released_pool.FindServiceByName(service.full_name).methods:
        current = service.methods_by_name[released.name]
        assert current.client_streaming == released.client_streaming
        assert current.server_streaming == released.server_streaming
        assert_compatible(released.input_type, current.input_type)
        assert_compatible(released.output_type, current.output_type)
