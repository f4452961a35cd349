from hypothesis import given, settings
from hypothesis import strategies as st

from rota.scala import Fold, SigningKey, Stamp, build_claim_payload, fold_entries
from tests.support.json_values import json_values

OWNER, EDITOR, READER, TICKET = (
    SigningKey(bytes(31) + bytes([key_byte])) for key_byte in (1, 2, 3, 4)
)
MEMBERS = [OWNER, EDITOR, READER]


def sign_entry(signing_key, wall, entry_type, **payload):
    return signing_key.sign(f"{entry_type}-{wall}", entry_type, Stamp(wall, 0), payload)


def get_titles(calendar):
    return {event["id"]: event["title"] for event in calendar.build_state()["events"]}


def test_late_grant_admits_only_later_writes():
    calendar = Fold("c", [sign_entry(OWNER, 1, "cal.meta", open=False)])
    calendar.add(
        [sign_entry(EDITOR, wall, "event.put", id=str(wall), title="t") for wall in (2, 4)]
    )
    assert get_titles(calendar) == {}

    update = calendar.add(
        [sign_entry(OWNER, 3, "member.set", member=EDITOR.address, role="editor")]
    )
    assert (get_titles(calendar), list(update.events)) == ({"4": "t"}, ["4"])


def test_late_rename_refolds_no_event():
    calendar = Fold(
        "c", [sign_entry(OWNER, 1, "cal.meta"), sign_entry(OWNER, 3, "event.put", id="e")]
    )
    assert calendar.add([sign_entry(OWNER, 2, "cal.meta", name="Late")]).events == {}


def test_late_creation_reassigns_event_creator_in_open_calendar():
    calendar = Fold("c", [sign_entry(READER, 3, "event.put", id="e", title="second")])
    calendar.add([sign_entry(EDITOR, 2, "event.put", id="e", title="first")])
    assert get_titles(calendar) == {"e": "first"}


names = st.sampled_from(["a", "b"])
addresses = st.sampled_from([member.address for member in MEMBERS])
roles = st.sampled_from(["editor", "viewer", "remove", "revoke"])
PAYLOADS = {
    "cal.meta": {"name": names, "open": st.booleans(), "collab": st.booleans()},
    "member.set": {"member": addresses, "role": roles},
    "member.invite": {"ticket": st.just(TICKET.address), "role": roles},
    "member.claim": {},
    "event.put": {"id": names, "title": st.integers(0, 9)},
    "event.del": {"id": names},
    "event.rsvp": {"eventId": names, "status": st.sampled_from(["", "going"])},
    "ext": {"ns": names, "kind": names, "target": names, "id": names, "data": names},
    "ext.del": {"id": names},
}


@st.composite
def generate_logs(draw):
    log = []
    for index in range(draw(st.integers(2, 20))):
        signing_key = draw(st.sampled_from(MEMBERS))
        entry_type = draw(st.sampled_from([*PAYLOADS, "event.put", "event.put", "member.set"]))
        payload = draw(st.fixed_dictionaries(PAYLOADS[entry_type]))
        payload = payload or build_claim_payload("c", TICKET, signing_key.address)
        if draw(st.integers(0, 9)) == 9:
            payload[draw(st.sampled_from(sorted(payload)))] = draw(json_values)
        log.append(
            signing_key.sign(str(index), entry_type, Stamp(draw(st.integers(0, 9)), 0), payload)
        )
    return log


@settings(max_examples=100, deadline=None)
@given(generate_logs())
def test_incremental_fold_equals_full_fold(log):
    calendar = Fold("c")
    for count, new_entry in enumerate(log, 1):
        calendar.add([new_entry])
        assert calendar.build_state() == fold_entries("c", log[:count])
