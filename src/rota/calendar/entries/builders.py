"""Builders for every entry that Rota writes to a calendar. `EntrySigner` signs the drafts.

Owner:    calendar creation, invite, repairs, policy, approval, decision, dismissals, run request
Session:  claim, run summary, incident, resolutions
Either:   put, request
"""

from rota.calendar.entries.approval_requests import build_decision, build_request
from rota.calendar.entries.approvals import build_approval
from rota.calendar.entries.calendar_settings import (
    build_calendar_creation,
    build_claim,
    build_invite,
    build_repairs,
)
from rota.calendar.entries.incidents import build_dismissals, build_incident, build_resolutions
from rota.calendar.entries.policies import build_policy
from rota.calendar.entries.routine_codec import build_put
from rota.calendar.entries.run_requests import build_run_request
from rota.calendar.entries.run_summaries import build_run_summary

__all__ = [
    "build_approval",
    "build_calendar_creation",
    "build_claim",
    "build_decision",
    "build_dismissals",
    "build_incident",
    "build_invite",
    "build_policy",
    "build_put",
    "build_repairs",
    "build_request",
    "build_resolutions",
    "build_run_request",
    "build_run_summary",
]
