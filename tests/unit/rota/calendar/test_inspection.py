import json

import pytest

from rota.calendar import inspect_log
from rota.errors import BadInputError
from tests.support.calendars import InMemoryCalendar, derive_key
from tests.support.conformance_data import get_shared_data_path


def inspect_with_anchors(calendar, document):
    return inspect_log(document, owner=calendar.anchors.owner, editor=calendar.anchors.session)


def list_event_ids(report):
    return [event["id"] for event in report["state"]["events"]]


def test_inspection_without_anchors_matches_scala_fold():
    for name in ("fold.json", "fold-hostile.json"):
        for case in json.loads(get_shared_data_path(f"scala/{name}").read_text())["cases"]:
            if "expected" in case:
                assert inspect_log(case)["state"] == case["expected"], case["name"]


def test_anchors_reject_entry_that_scala_accepts():
    calendar = InMemoryCalendar()
    calendar.write_as_session(calendar.build_put("real"))
    backdated_entry = calendar.receive(
        calendar.sign_with_stamp(derive_key("eve"), calendar.build_put("early"), (1, 0))
    )

    assert list_event_ids(inspect_log(calendar.export_log())) == ["early", "real"]
    report = inspect_with_anchors(calendar, calendar.export_log())
    assert list_event_ids(report) == ["real"]
    assert report["refused"] == [
        {"id": backdated_entry.id, "reason": "its author is neither the owner nor the session"}
    ]


def test_invalid_duplicate_id_shadows_entry_only_without_anchors():
    calendar = InMemoryCalendar()
    valid_entry = calendar.write_as_owner(calendar.build_put())
    document = calendar.export_log()
    document["log"] = [{"id": valid_entry.id, "type": "x"}, 7, *document["log"], document["log"][0]]

    unanchored_report = inspect_log(document)
    assert list_event_ids(unanchored_report) == []
    assert [rejection["id"] for rejection in unanchored_report["refused"]] == [
        valid_entry.id,
        "",
        valid_entry.id,
    ]
    assert list_event_ids(inspect_with_anchors(calendar, document)) == ["routine"]


def test_invalid_unicode_rejects_only_affected_entry():
    calendar = InMemoryCalendar()
    valid_entry = calendar.write_as_owner(calendar.build_put()).to_json()
    document = calendar.export_log()
    document["log"] += [
        valid_entry | {"id": "\ud800"},
        valid_entry | {"id": "b", "payload": {"id": "\ud800"}},
    ]
    report = inspect_log(document)
    assert (list_event_ids(report), len(report["refused"])) == (["routine"], 2)


@pytest.mark.parametrize("document", [[], {}, {"calId": "c"}, {"calId": 1, "log": []}])
def test_non_log_document_is_rejected(document):
    with pytest.raises(BadInputError, match="calId"):
        inspect_log(document)


def test_owner_without_editor_is_rejected():
    with pytest.raises(BadInputError, match="both"):
        inspect_log({"calId": "c", "log": []}, owner="0x1")
