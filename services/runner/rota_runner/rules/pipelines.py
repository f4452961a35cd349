"""Makes a check report the failure of any stage of its pipelines, in any POSIX shell.

`set -o pipefail` is unsuitable: dash lacks it, it fails `… | head`, and it affects `&&` lists.
Instead each stage except the last gets an exit trap that writes its status to standard error.
"""

import re
from dataclasses import dataclass, field, replace

from rota.host.process.base import CommandResult
from rota_runner.rules.shell_syntax import PipelineStage, find_stages

# Status 1 from these means "no match" or "different", whatever is on standard error.
_PREDICATES = re.compile(r"(?:[efpz]?grep|rg|diff|cmp|test|\[)")
# Without an error message, these statuses mean "no match", "no such file" or "not running".
_NEGATIVE_RESULT_STATUSES = {"ls": 2, "grep": 2, "systemctl": 3}
_XARGS_COMMAND_FAILED = 123
_REPORT = re.compile(rb"\x1erota-stage (\d+) (\d+)\n")
_BROKEN_PIPE = re.compile(rb"broken ?pipe|EPIPE", re.IGNORECASE)
# The newline is a probe: if the write fails, the next stage has closed the pipe, as `head` does,
# which explains this stage's failure. Status 1 and $3 may be valid results, so they add no output.
_REPORT_FUNCTION = (
    "rota_report_stage() {{ case $2 in 0|141) return;; 1|$3) ;; *) (echo) || return 0;; esac; "
    "printf '\\036rota-stage %s %s\\n' $1 $2 >&{fd}; }}; "
)


@dataclass(frozen=True, slots=True)
class InstrumentedCheck:
    """A check's script with exit traps inserted, and the stages that they report on."""

    script: str
    stages: list[PipelineStage] = field(default_factory=list)

    def apply_stage_reports(self, completed: CommandResult) -> CommandResult:
        """Strip the reports from standard error, and take the first failed stage's exit code."""
        stderr = _REPORT.sub(b"", completed.stderr)
        has_error_text = bool(stderr.strip()) and not _BROKEN_PIPE.search(stderr)
        reports = sorted(
            (int(index), int(code)) for index, code in _REPORT.findall(completed.stderr)
        )
        failures = (
            code
            for index, code in reports
            if index < len(self.stages) and _is_failure(self.stages[index], code, has_error_text)
        )
        return replace(completed, stderr=stderr, exit_code=next(failures, completed.exit_code))


def instrument_check(command: str) -> InstrumentedCheck:
    # With `2>&1`, as in `make test 2>&1 | tail`, a stage's errors are the output that is checked.
    stages = [stage for stage in find_stages(command) if stage.words[-3:] != ("2", ">&", "1")]
    unused_fds = [fd for fd in "9876543" if not re.search(rf"{fd}[<>]|&{fd}", command)]
    if not (stages and unused_fds):
        return InstrumentedCheck(command)
    function = _REPORT_FUNCTION.format(fd=unused_fds[0])
    # A nested shell inherits the descriptor, but not the function.
    insertions = [
        (starts[-1], starts, function)
        for starts in {stage.script_starts for stage in stages}
        if starts
    ]
    for index, stage in enumerate(stages):
        report = f"rota_report_stage {index} $? {_get_negative_result_status(stage)}"
        # The redirection keeps the trap out of the output of `set -x`.
        trap = f"{{ trap '{{ {report}; }} 2>/dev/null' EXIT; }} 2>/dev/null"
        insertions.append((stage.start, stage.script_starts, f" ( {trap}; "))
        insertions.append((stage.end, stage.script_starts, " ) "))
    script = command
    for offset, script_starts, text in sorted(insertions, key=lambda insertion: insertion[0])[::-1]:
        for start in reversed(script_starts):
            text = _escape_for_quotes(text, command[start - 1])
        script = script[:offset] + text + script[offset:]
    return InstrumentedCheck(f"{function}exec {unused_fds[0]}>&2; {script}", stages)


def _escape_for_quotes(text: str, quote: str) -> str:
    return text.replace("'", "'\\''") if quote == "'" else re.sub(r'[\\$"]', r"\\\g<0>", text)


def _get_negative_result_status(stage: PipelineStage) -> int:
    programs = stage.list_programs()
    if "xargs" in programs and _is_predicate(stage):
        return _XARGS_COMMAND_FAILED
    return next(filter(None, map(_NEGATIVE_RESULT_STATUSES.get, programs)), 1)


def _is_predicate(stage: PipelineStage) -> bool:
    return any(map(_PREDICATES.fullmatch, stage.list_programs()))


def _is_failure(stage: PipelineStage, exit_code: int, has_error_text: bool) -> bool:
    if exit_code == 1:
        return has_error_text and not _is_predicate(stage)
    return has_error_text or exit_code != _get_negative_result_status(stage)
