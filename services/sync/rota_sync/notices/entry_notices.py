"""Builds the notices of merge conflicts and rejected entries."""

from dataclasses import replace

from rota.calendar.merge.conflicts import Conflict
from rota.calendar.rejections import build_rejected_entry_notice
from rota.model import (
    Difference,
    Notice,
    NoticeKind,
)
from rota.text import (
    quote_name,
    shorten_id,
)
from rota_sync.notices.formatting import (
    flatten_differences,
    format_differences,
    truncate_details,
)
from rota_sync.routines.resolver import SessionCalendar
from rota_sync.storage.store import RejectedEntry


def build_conflict_notice(calendar: SessionCalendar, conflict: Conflict, now_ms: int) -> Notice:
    """Build a notice with each discarded and kept value, and the command to restore the former."""
    if conflict.kept:
        subject = f"{quote_name(conflict.kept.title)} in {calendar.name}"
        command = f"rota restore {shorten_id(conflict.id)}"
    else:
        subject, command = f"the policy of {calendar.name}", f"rota session set {calendar.name}"
    title = f"Concurrent edits of {subject} conflict"
    summary = "In each field the first value was discarded, and the second was kept."
    lines = truncate_details(
        format_differences(
            Difference(
                difference.field, difference.before or "(not set)", difference.after or "(not set)"
            )
            for difference in conflict.differences
        )
    )
    return Notice(
        id=conflict.id,
        kind=NoticeKind.CONFLICT,
        session=calendar.name,
        routine=conflict.kept.id if conflict.kept else "",
        at_ms=min(conflict.at_ms, now_ms),
        title=title,
        text="\n".join([f"{title}. {summary}", *lines, f"To use the first instead: `{command}`"]),
        text_has_title=True,
        gist=summary,
        differences=flatten_differences([("", conflict.differences)]),
    )


def build_rejection_notice(calendar: SessionCalendar, rejection: RejectedEntry) -> Notice:
    view = calendar.view
    notice = build_rejected_entry_notice(
        rejection.entry, view.anchors, rejection.at_ms, view.policy.zone
    )
    return replace(
        notice, session=calendar.name, differences=flatten_differences([("", notice.differences)])
    )
