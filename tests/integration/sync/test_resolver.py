import pytest

from rota.errors import BadInputError
from rota_sync.routines.resolver import OWNER, CalendarResolver
from tests.support.nodes import (
    add_session,
    announce_session,
    create_member_node,
    create_owner_node,
    sync_nodes,
)


def test_missing_calendar_error_names_next_command(tmp_path):
    laptop = create_owner_node(tmp_path)
    add_session(laptop, "garden")
    shed = create_member_node(laptop, tmp_path, "shed")
    sync_nodes(laptop, shed)
    with pytest.raises(BadInputError, match="`rota session add`"):
        CalendarResolver(shed.fleet, shed.replica).resolve_calendar(OWNER, "")

    announce_session(laptop, "attic")
    announce_session(shed, "scout")
    sync_nodes(laptop, shed)
    with pytest.raises(BadInputError, match="`rota session grant shed/scout`"):
        CalendarResolver(shed.fleet, shed.replica).resolve_calendar(OWNER, "")
