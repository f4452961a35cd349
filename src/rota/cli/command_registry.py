"""The import path and summary of each command, so that `rota --help` imports no command."""

from typing import NamedTuple


class CommandSpec(NamedTuple):
    """Registry entry of one top-level command."""

    import_path: str
    """`module:attribute` under `rota.cli.commands`."""
    summary: str
    allowed_in_session: bool = False
    """Whether the command works inside a session, where only the toolgate is reachable."""


SECTIONS: dict[str, dict[str, CommandSpec]] = {
    "Start": {
        "demo": CommandSpec("demo:run_demo", "Run a demonstration in a temporary state directory."),
        "up": CommandSpec("up:run_services", "Run Rota's services, setting up on first use."),
        "init": CommandSpec(
            "init:init_repository", "Give this repository's Claude Code a schedule."
        ),
        "service": CommandSpec("service:service_group", "Start Rota at login."),
        "console": CommandSpec("console:manage_console_logins", "Print a link to the web console."),
    },
    "Routines": {
        "add": CommandSpec("routine_edits:add_routine", "Add a routine or an event.", True),
        "list": CommandSpec("routine_queries:list_routines", "List routines, soonest first.", True),
        "today": CommandSpec(
            "routine_queries:show_agenda", "Show today's occurrences and their outcomes.", True
        ),
        "show": CommandSpec("routine_queries:show_routine", "Show one routine in full.", True),
        "edit": CommandSpec("routine_edits:edit_routine", "Change a routine.", True),
        "rm": CommandSpec("routine_edits:remove_routines", "Remove routines.", True),
        "pause": CommandSpec("routine_edits:pause_routines", "Stop routines from running.", True),
        "resume": CommandSpec(
            "routine_edits:resume_routines", "Let paused routines run again.", True
        ),
        "skip": CommandSpec("routine_edits:skip_occurrence", "Skip one occurrence.", True),
        "move": CommandSpec("routine_edits:move_occurrence", "Move one occurrence.", True),
        "run": CommandSpec("routine_runs:run_routine", "Run a routine now."),
        "try": CommandSpec("routine_runs:try_checks", "See whether a routine's checks are stable."),
        "tick": CommandSpec("routine_runs:run_tick", "Make one pass over the routines."),
        "runs": CommandSpec(
            "routine_queries:list_runs", "Show the outcomes of past occurrences.", True
        ),
        "watch": CommandSpec(
            "watch:watch_group", "Print a page, a feed or files for use as a check.", True
        ),
        "when": CommandSpec("when:preview_schedule", "Preview a schedule.", True),
    },
    "Oversight": {
        "inbox": CommandSpec("inbox:show_inbox", "Show changes, faults and requests."),
        "approve": CommandSpec("inbox:approve_request", "Approve and sign a request."),
        "deny": CommandSpec("inbox:deny_request", "Deny a request."),
        "dismiss": CommandSpec("inbox:dismiss_notices", "Clear notices from the inbox."),
        "undo": CommandSpec(
            "routine_edits:undo_change", "Revert a change of the last ten minutes.", True
        ),
        "history": CommandSpec(
            "routine_queries:show_history", "Show who changed a routine, and how.", True
        ),
        "restore": CommandSpec(
            "routine_edits:restore_routine", "Restore an earlier version.", True
        ),
        "brief": CommandSpec("status:show_brief", "Show the daily summary, or schedule it."),
        "health": CommandSpec("status:show_health", "Check the health of services and routines."),
        "log": CommandSpec("status:show_log", "Show the runner's decisions."),
        "notify": CommandSpec("notify:notify_group", "Choose where notifications go."),
        "feed": CommandSpec("feed:feed_group", "Show routines in any calendar app."),
    },
    "Sessions": {
        "session": CommandSpec("session:session_group", "Add, limit, pause and enter sessions."),
        "say": CommandSpec(
            "conversation:send_message", "Send a session a message, and show its reply."
        ),
        "conversation": CommandSpec(
            "conversation:show_conversation", "Show a session's conversation."
        ),
        "mcp": CommandSpec("mcp:run_mcp_server", "Serve a session's schedule tool over MCP.", True),
        "cage": CommandSpec(
            "cage:run_cage_worker", "Run a session's commands in this container or VM.", True
        ),
    },
    "Machines": {
        "machine": CommandSpec("machine:machine_group", "Add, list and remove machines."),
        "join": CommandSpec("machine:join_fleet", "Join the owner's other machines."),
        "bridge": CommandSpec(
            "bridge:bridge_group", "Connect the Scala apps, and monitor other machines."
        ),
        "recovery": CommandSpec(
            "machine:show_recovery_phrase", "Show the owner's recovery phrase."
        ),
    },
    "Files": {
        "import": CommandSpec("import_:import_routines", "Import other schedulers' jobs.", True),
        "export": CommandSpec("export:export_calendar", "Export a session's calendar.", True),
        "backup": CommandSpec("backup:run_backup", "Back up or restore this machine's state."),
        "inspect": CommandSpec("inspect:inspect_log", "Verify and fold a calendar's log.", True),
    },
}

COMMANDS = {name: spec for section in SECTIONS.values() for name, spec in section.items()}
