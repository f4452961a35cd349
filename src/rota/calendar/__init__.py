"""A session's calendar, as pure functions and in-memory indexes. No I/O.

`admission` decides whether an entry is admitted, `entries` builds and parses each entry type,
`merge` merges concurrent writes, and `view` derives the current state from admitted entries.
"""

from rota.calendar.admission import RejectionReason, check_admission, takes_precedence
from rota.calendar.changes import SessionChange
from rota.calendar.entries.approval_requests import RequestState
from rota.calendar.entries.approvals import extract_commands
from rota.calendar.entries.routine_codec import normalize_routine
from rota.calendar.entries.run_summaries import parse_run_summary
from rota.calendar.entries.signer import EntryDraft, EntrySigner
from rota.calendar.inspection import inspect_log
from rota.calendar.rejections import (
    build_rejected_entry_notice,
    compute_rejection_id,
    extract_adoptable_routine,
)
from rota.calendar.trust_anchors import TrustAnchors
from rota.calendar.view import CalendarView, ViewDelta

__all__ = [
    "CalendarView",
    "EntryDraft",
    "EntrySigner",
    "RejectionReason",
    "RequestState",
    "SessionChange",
    "TrustAnchors",
    "ViewDelta",
    "build_rejected_entry_notice",
    "check_admission",
    "compute_rejection_id",
    "extract_adoptable_routine",
    "extract_commands",
    "inspect_log",
    "normalize_routine",
    "parse_run_summary",
    "takes_precedence",
]
