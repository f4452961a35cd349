"""Combines the output of a routine's checks, and classifies their exit statuses."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from rota.host.process.base import MAX_ERROR_SUMMARY_CHARS, MAX_STDOUT_BYTES, CommandResult
from rota.text import to_single_line

# The total for all checks of a routine. It fits a large API response or web page.
MAX_CHECK_OUTPUT_BYTES = 8 * 1024 * 1024
_GH_LOGIN_REQUIRED_EXIT_CODE = 4


@dataclass(frozen=True, slots=True)
class CheckOutput:
    """The standard output of a routine's checks, each preceded by its command, and its digest."""

    text: str
    digest: str


def build_check_output(results: Sequence[tuple[str, CommandResult]]) -> CheckOutput:
    digest, parts = hashlib.sha256(), []
    for command, completed in results:
        # Stored digests have this form: the start of the output, then a hash of the remainder.
        start, remainder = completed.stdout[:MAX_STDOUT_BYTES], completed.stdout[MAX_STDOUT_BYTES:]
        remainder_digest = hashlib.sha256(remainder).hexdigest() if remainder else ""
        for chunk in (
            command.encode(),
            start,
            (remainder_digest + completed.dropped_digest).encode(),
        ):
            digest.update(hashlib.sha256(chunk).digest())
        parts.append(f"$ {command}")
        if completed.stdout:
            parts.append(completed.stdout.decode(errors="backslashreplace").removesuffix("\n"))
        if completed.dropped_bytes:
            parts.append(
                f"[{completed.dropped_bytes:,} more bytes, sha256 {completed.dropped_digest[:16]}]"
            )
    return CheckOutput("\n".join(parts), digest.hexdigest()[:32])


def describe_check_failure(command: str, completed: CommandResult) -> str:
    """Return the failure reason of the check `command`, or "" if its output is valid."""
    check_label = f"the check `{to_single_line(command, 80)}`"
    if completed.timed_out:
        return f"{check_label} timed out"
    # grep, diff and test report a negative result with status 1 and empty standard error.
    if completed.exit_code == 0 or (completed.exit_code == 1 and not completed.stderr.strip()):
        return ""
    # gh's own advice would log in the owner's configuration, which is not mounted in a cage.
    if completed.exit_code == _GH_LOGIN_REQUIRED_EXIT_CODE and b"gh auth login" in completed.stderr:
        return (
            "gh is not logged in where the checks run. Run `rota session login SESSION --gh` "
            "(for a container cage, `gh auth login` in the container), "
            "or give the session the secret GH_TOKEN"
        )
    return f"{check_label} {describe_exit(completed)}"


def describe_exit(completed: CommandResult) -> str:
    error_summary = to_single_line(completed.summarize_error(), MAX_ERROR_SUMMARY_CHARS)
    return f"exited with status {completed.exit_code}" + (
        f": {error_summary}" if error_summary else ""
    )
