"""The invariants on a calendar's owner, roles, invites and flags that runs require."""

from rota.calendar.trust_anchors import TrustAnchors
from rota.scala import CalendarSettings
from rota.text import format_count


def find_refusal_reason(settings: CalendarSettings, anchors: TrustAnchors) -> str:
    """Return why `settings` block all runs, with the remediation, or "" if they do not."""
    name = anchors.name or "NAME"
    if not settings.get("owner"):
        return "Nothing runs: the calendar has not arrived yet. Connect the owner's machine."
    if settings.get("owner") != anchors.owner:
        return (
            "Nothing runs: the calendar's owner is not the pinned one. "
            f"Run `rota session remove {name}` and add the session again, for a new calendar."
        )
    if violations := _list_violations(settings, anchors):
        return (
            f"Nothing runs: {'; '.join(violations)}. "
            f"The owner can put this right with `rota session grant {name}`."
        )
    return ""


def _list_violations(settings: CalendarSettings, anchors: TrustAnchors) -> list[str]:
    other_member_count = len(settings.roles) - (anchors.session in settings.roles)
    # Whoever holds an unclaimed invite can become an editor.
    pending_invite_count = sum(role == "editor" for role in settings.invites.values())
    rules = (
        (settings.get("open"), "the calendar is open, so any reader can add events"),
        (settings.get("collab"), "the calendar is collaborative, so any reader can change events"),
        (
            settings.roles.get(anchors.session) != "editor",
            "the session is not the calendar's editor",
        ),
        (
            other_member_count,
            f"the calendar gives a role to {format_count(other_member_count, 'other member')}",
        ),
        (
            pending_invite_count,
            f"the calendar has {format_count(pending_invite_count, 'unclaimed editor invite')}",
        ),
    )
    return [description for is_violated, description in rules if is_violated]
