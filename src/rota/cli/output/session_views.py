"""Text and JSON output of sessions."""

import shutil
from collections.abc import Sequence

from rota.cli.output import routine_views, terminal
from rota.cli.output.terminal import Cell, StyledText, format_local_time
from rota.client import connection
from rota.client.json_values import JsonObject, message_to_dict
from rota.text import format_usd
from rota.v1.admin_pb2 import SessionName, SessionSetup
from rota.v1.session_pb2 import Session

_WRITE_MODE_LABELS = {
    "free": "may change its schedule",
    "ask": "must ask first",
    "none": "read-only",
}


def print_session_table(sessions: Sequence[Session]) -> None:
    terminal.print_table(
        ["session", "agent", "cage", "state", "daily caps", "quiet", "writes", "note"],
        (
            [
                session.full_name,
                session.announcement.agent,
                session.announcement.cage,
                _format_state(session),
                _format_caps(session),
                session.policy.quiet,
                session.policy.writes,
                StyledText(session.refusal or _format_unreachable(session), "warn"),
            ]
            for session in sessions
        ),
        truncatable=["note"],
    )


def serialize_session(session: Session) -> JsonObject:
    data = message_to_dict(session)
    return {**data.pop("announcement"), **data}


def print_session_summary(
    session: Session, verb: str, *, as_json: bool, advice: Sequence[str] = ()
) -> None:
    if as_json:
        terminal.print_json({**serialize_session(session), "advice": list(advice)})
    else:
        terminal.print_line(f"{verb} {session.full_name}.")
        terminal.print_advice(advice)


def print_session_detail(
    session: Session, verb: str, *, as_json: bool, advice: Sequence[str] = ()
) -> None:
    announcement, policy = session.announcement, session.policy
    setup, advice = SessionSetup(), [*session.advice, *advice]
    if session.local:
        setup = connection.get_admin_stub().GetSession(SessionName(name=announcement.name))
    if session.state == "announced":
        hint = f"run `rota session grant {session.full_name}` on an owner device"
        advice = [*advice, f"It has no schedule yet: {hint}."]
    if as_json:
        setup_data = (
            {**message_to_dict(setup), "secrets": sorted(setup.secrets)} if session.local else None
        )
        terminal.print_json(
            {**serialize_session(session), "setup": setup_data, "advice": list(advice)}
        )
        return
    terminal.print_line(f"{verb} ", StyledText(session.full_name, "strong"))
    fields: dict[str, Cell] = {
        "State": _format_state(session),
        "Refused": StyledText(session.refusal, "bad"),
        "Machine": StyledText(_format_unreachable(session), "warn"),
        "Directory": setup.folder,
        "Agent": ": ".join(filter(None, (announcement.agent, setup.agent_command))),
        "Cage": "none: it can do all that its machine's user can"
        if announcement.cage == "none"
        else announcement.cage,
        "Shares": "\n".join(setup.shares),
        "Secrets": ", ".join(sorted(setup.secrets)),
        "Jobs": setup.jobs,
        "Zone": policy.zone,
        "Daily caps": _format_caps(session),
        "Quiet hours": policy.quiet,
        "Writes": _WRITE_MODE_LABELS.get(policy.writes, ""),
        "Responsibilities": policy.responsibilities,
    }
    terminal.print_fields(fields.items(), indent="  ")
    terminal.print_advice(advice)


def warn_if_agent_missing(session: Session, agent_command: str) -> None:
    """Print a warning if the agent's executable is not on PATH, before the first wake fails."""
    announcement = session.announcement
    # A `command` agent is arbitrary shell text, and a worker has its own PATH.
    if announcement.agent == "command" or announcement.cage == "worker":
        return
    program, *_ = agent_command.split() or [announcement.agent]
    if program.replace("-", "").isalnum() and not shutil.which(program):
        terminal.print_advice(
            [f"`{program}` is not on your PATH. Wakes will fail until it is installed."]
        )


def print_login_hint(session: Session) -> None:
    announcement = session.announcement
    if announcement.agent in ("claude", "codex") and announcement.cage == "bwrap":
        terminal.print_line(
            f"Its cage has a login of its own: run `rota session login {announcement.name}`."
        )
    if announcement.cage == "worker" and connection.is_in_compose():
        if announcement.agent == "claude":
            terminal.print_line(
                f"To log in: `docker compose exec cage-{announcement.name} claude auth login`."
            )
    elif announcement.cage == "worker":
        socket = connection.get_home().get_session_socket(announcement.name)
        terminal.print_line(f"Mount {socket.parent} into its container, and run `rota cage` there.")


def _format_state(session: Session) -> Cell:
    if session.refusal:
        return StyledText("refused", "bad")
    return routine_views.style_state("paused" if session.policy.paused else session.state)


def _format_caps(session: Session) -> str:
    policy = session.policy
    caps = (
        f"{policy.max_wakes:,} wakes, {format_usd(policy.max_cost_usd)}, {policy.max_runs:,} runs"
    )
    return caps if session.HasField("policy") else ""


def _format_unreachable(session: Session) -> str:
    if session.local or session.reachable:
        return ""
    since_text = (
        f" since {format_local_time(session.last_contact_ms)}" if session.last_contact_ms else ""
    )
    return f"{session.machine} is unreachable{since_text}"
