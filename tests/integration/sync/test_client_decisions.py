"""Decisions that sync makes for every client: a grant's policy, `Restore` and `Listing.state`."""

import grpc
import pytest

from rota.v1.fleet_pb2 import GrantRequest
from rota.v1.owner_pb2 import RestoreRequest, SetPolicyRequest
from rota.v1.schedule_pb2 import ApplyRequest, Listing, RoutineName


@pytest.fixture(scope="module")
def machine(shared_machine):
    shared_machine.add_session("main")
    return shared_machine


def grant_with_policy(machine, session, *, new_calendar=False, **fields):
    request = GrantRequest(session=session, new_calendar=new_calendar, policy=fields)
    return machine.fleet.Grant(request).policy


def test_grant_normalizes_policy_and_preserves_omitted_fields(machine):
    machine.add_session("granted", grant=False)
    policy = grant_with_policy(machine, "granted", zone="asia/tokyo", quiet="11pm to 6am")
    assert (policy.zone, policy.quiet, policy.max_wakes) == ("Asia/Tokyo", "23:00-06:00", 24)
    policy = grant_with_policy(machine, "granted", max_wakes=0, quiet="off")
    assert (policy.zone, policy.quiet, policy.max_wakes) == ("Asia/Tokyo", "", 0)
    policy = grant_with_policy(machine, "granted", new_calendar=True, writes="ask")
    assert (policy.zone, policy.writes, policy.max_wakes) == ("Asia/Tokyo", "ask", 0)


def test_invalid_policy_is_rejected_before_grant(machine):
    machine.add_session("ungranted", grant=False)
    with pytest.raises(grpc.RpcError, match="quiet hours"):
        machine.owner.ValidatePolicy(SetPolicyRequest(quiet="late"))
    with pytest.raises(grpc.RpcError, match="quiet hours"):
        grant_with_policy(machine, "ungranted", quiet="late")
    assert machine.get_session("ungranted").state == "announced"


def test_restore_of_routine_with_hexadecimal_title_is_idempotent(machine):
    routine_id = machine.add_routine("main", "deadbeef", notify="First.")
    change = {"routine": routine_id, "put": {"notify": "Second."}}
    machine.schedule.Apply(ApplyRequest(changes=[change]))
    request = RestoreRequest(request_id="restore-1", name="deadbeef")
    response = machine.owner.Restore(request)
    assert not response.is_notice_revert
    assert response.write.results[0].listing.standing.newest.routine.notify == "First."
    assert machine.owner.Restore(request) == response


@pytest.mark.parametrize(
    ("change", "expected_state"),
    [
        ({"put": {"notify": "Edited."}}, Listing.STATE_ACTIVE),
        ({"put": {"enabled": False}}, Listing.STATE_PAUSED),
        ({"remove": True}, Listing.STATE_REMOVED),
    ],
)
def test_listing_has_routine_state(machine, request, change, expected_state):
    routine_id = machine.add_routine("main", request.node.name, notify="Text.")
    machine.schedule.Apply(ApplyRequest(changes=[{"routine": routine_id, **change}]))
    assert machine.schedule.GetRoutine(RoutineName(routine=routine_id)).state == expected_state
