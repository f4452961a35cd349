"""Builds `event.put` drafts with the revision metadata needed to merge concurrent writes."""

from rota.calendar.entries.revisions import Revision, attach_revision
from rota.calendar.entries.routine_codec import build_put, normalize_routine
from rota.calendar.entries.signer import EntryDraft
from rota.calendar.view import CalendarView
from rota.model import Routine


def build_edit_draft(
    routine: Routine, view: CalendarView, *, repeats_stop: bool = False
) -> EntryDraft:
    """Return a draft that saves `routine` as an edit of its version in `view`, or as new."""
    revision = Revision()
    if routine.id in view.routines:
        merge = view.routines.get_merge(routine.id)
        revision = merge.build_revision(normalize_routine(routine), repeats_stop=repeats_stop)
    return attach_revision(
        build_put(routine, view.anchors, view.routines.get_event(routine.id)), revision
    )


def build_merge_draft(routine: Routine, view: CalendarView) -> EntryDraft | None:
    """Return a merge entry for `routine`, or None if its metadata exceeds the size limit."""
    put_draft = build_put(routine, view.anchors, view.routines.get_event(routine.id))
    draft = attach_revision(put_draft, view.routines.get_merge(routine.id).build_revision(None))
    return None if draft is put_draft else draft
