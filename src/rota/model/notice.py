"""Notices to the owner, approval requests, and the owner's run requests."""

from dataclasses import dataclass
from enum import StrEnum

from rota.model.routine import Author, Routine
from rota.model.routine_diff import Difference


class NoticeKind(StrEnum):
    CHANGE = "change"
    REQUEST = "request"
    REFUSED_ENTRY = "refused_entry"
    CONFLICT = "conflict"
    REFUSAL = "refusal"
    CAP = "cap"
    QUOTA = "quota"
    LOGIN = "login"
    FAILING = "failing"
    RECOVERED = "recovered"
    INCONCLUSIVE = "inconclusive"
    STALLED = "stalled"
    SILENT = "silent"
    BACK = "back"
    MACHINE = "machine"


@dataclass(frozen=True, slots=True, kw_only=True)
class Notice:
    """An item in the owner's inbox. protos/rota/v1/notice.proto describes each field."""

    id: str
    kind: NoticeKind
    session: str = ""
    routine: str = ""
    at_ms: int
    title: str
    text: str
    differences: tuple[Difference, ...] = ()
    versions: tuple[str, ...] = ()
    gist: str = ""
    text_has_title: bool = False


class RequestKind(StrEnum):
    CHANGE = "change"
    COMMANDS = "commands"


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposal:
    """A proposed routine, and the id of the version that it replaces (empty if it is new)."""

    routine: Routine
    replaces: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovalRequest:
    """A request that the owner approve changes, or commands that would run without a cage."""

    id: str
    kind: RequestKind
    author: Author = Author.SESSION
    reason: str
    proposals: tuple[Proposal, ...]
    at_ms: int
    expires_ms: int


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRequest:
    """The owner's request to run `routine` immediately, valid until `expires_ms`."""

    id: str
    routine: str
    force: bool = False
    expires_ms: int
