"""Immutable value types shared by all services: routines, policy, runs and notices."""

from rota.action import Action
from rota.model.notice import ApprovalRequest, Notice, NoticeKind, Proposal, RequestKind, RunRequest
from rota.model.policy import DailyWindow, Policy, WritePolicy
from rota.model.routine import (
    Author,
    MissedRunPolicy,
    ReportMode,
    Routine,
    RoutineState,
    Version,
)
from rota.model.routine_diff import Difference, diff_routines
from rota.model.run import Outcome, Run

__all__ = [
    "Action",
    "ApprovalRequest",
    "Author",
    "DailyWindow",
    "Difference",
    "MissedRunPolicy",
    "Notice",
    "NoticeKind",
    "Outcome",
    "Policy",
    "Proposal",
    "ReportMode",
    "RequestKind",
    "Routine",
    "RoutineState",
    "Run",
    "RunRequest",
    "Version",
    "WritePolicy",
    "diff_routines",
]
