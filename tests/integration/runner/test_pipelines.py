"""A check fails if any stage of its pipelines fails, whichever POSIX shell runs it."""

import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.host.process.base import CommandResult
from rota_runner.rules.check_output import describe_check_failure
from rota_runner.rules.pipelines import instrument_check

SHELLS = [
    argv for argv in (["sh"], ["bash", "--posix"], ["busybox", "sh"]) if shutil.which(argv[0])
]
FAILING_COMMAND = "sh -c 'echo cannot connect >&2; exit 7'"
LARGE_OUTPUT_COMMAND = f"{sys.executable} -S -c 'for n in range(10**6): print(n)'"


def run_script(shell, script):
    result = subprocess.run([*shell, "-c", script], capture_output=True, input=b"", timeout=30)
    return CommandResult(result.returncode, result.stdout, result.stderr)


def run_check(shell, command):
    check = instrument_check(command)
    return check.apply_stage_reports(run_script(shell, check.script))


@pytest.mark.parametrize("shell", SHELLS, ids=" ".join)
@pytest.mark.parametrize(
    "command",
    [
        f"{FAILING_COMMAND} | cat",
        f"{FAILING_COMMAND}|sort|head -1",
        f"{FAILING_COMMAND} | cksum",
        f"{FAILING_COMMAND} 2>/dev/null | grep x",
        f"echo a | {FAILING_COMMAND} | cat",
        f"cd / && A=1 {FAILING_COMMAND} | cat && echo b; echo c # it's | fine",
        f'echo "<$({FAILING_COMMAND} | cat)>"',
        f"for n in 1 2; do {FAILING_COMMAND} | cat; done",
        f"for n in 1 2; do {FAILING_COMMAND}; done | cat",
        f"if true; then {FAILING_COMMAND} | cat; else :; fi",
        f"{{ echo a; {FAILING_COMMAND}; }} | cat",
        f"({FAILING_COMMAND} | cat) 9>/dev/null 2>&1",
        f"get() {{ {FAILING_COMMAND} | cat; }}; get",
        f"set -eux; {FAILING_COMMAND} | cat",
        f"case a in b|c) :;; (a) {FAILING_COMMAND} | cat;; esac",
        f"case a in\n a) echo a\nesac; {FAILING_COMMAND} | cat",
        f'echo "`{FAILING_COMMAND} | cat`"',
        f'sh -c "{FAILING_COMMAND} | cat"',
        "timeout 9 bash -ec '(exit 7) | cat' 2>/dev/null",
        "sh -c 'sh -c \"(exit 7) | cat\"' | cat",
        f"cat <<'END' | {FAILING_COMMAND} | cat\nit's | text\nEND",
        f"cat <<-END\n\t(\n\tEND\n{FAILING_COMMAND} |\n cat",
    ],
)
def test_failed_stage_fails_check(shell, command):
    completed = run_check(shell, command)
    assert "exited with status 7" in describe_check_failure(command, completed)
    assert b"rota" not in completed.stderr


@pytest.mark.parametrize("shell", SHELLS, ids=" ".join)
def test_stage_with_status_1_and_stderr_fails_check(shell):
    assert "No such file" in describe_check_failure(
        "check", run_check(shell, "cat /no/such/file | sort")
    )


@pytest.mark.parametrize("shell", SHELLS, ids=" ".join)
@pytest.mark.parametrize(
    "command",
    [
        "yes | head -1",
        "yes | cat | grep -q y && echo found",
        f"{LARGE_OUTPUT_COMMAND} | head -1",
        "sh -c 'trap \"\" PIPE; while echo y; do :; done; exit 23' | head -1",
        "echo a | grep b",
        "echo a | grep b | wc -l",
        "(echo progress >&2; echo a) | grep b | sort",
        "false | cat",
        f"{FAILING_COMMAND} | grep -q ok || echo down",
        f"{FAILING_COMMAND} | grep -q ok && echo up || echo down",
        f"if {FAILING_COMMAND} | grep -q ok; then echo up; else echo down; fi",
        f"! {FAILING_COMMAND} | grep ok",
        "echo 'a | b' \"c | $((1 | 2))\" d\\|e `echo f | cat` ${X:-g|h} | cat",
        "case a in a|b) echo c | cat;; esac",
        "echo a >| /dev/null | cat",
        "echo /dev/null | xargs grep x | wc -l",
        "ls /no/such/*.csv 2>/dev/null | wc -l",
        "echo fetched >&2; timeout 9 grep x /dev/null | wc -l",
        "echo a | \\\n grep b | wc -l; echo progress >&2",
        f"{FAILING_COMMAND} 2>&1 | tail -1",
        f"{FAILING_COMMAND} |\n grep -q ok || echo down",
        "cat <<END | cat\na | b\nEND\necho c | cat",
        "echo sh -c 'a | b' | cat",
        "X=a sh -c 'echo \"$X $1\" | cat' sh b; sh -c \"echo '$HOME' | cat\"",
        "bash -c 'function f { echo a | cat; }; f; [[ a =~ a|b ]] && echo b'",
        "bash -c '((x = 1|2)); cat <(echo $x | cat) <<< a | cat; echo a &>/dev/null | cat'",
        "printf 'a\\nb\\n' | while read x; do echo $x done; done | sort -r",
    ],
)
def test_valid_pipeline_succeeds_with_unchanged_output(shell, command):
    completed = run_check(shell, command)
    assert describe_check_failure(command, completed) == ""
    assert completed.stdout == run_script(shell, command).stdout


def extend_commands(commands):
    templates = st.sampled_from(
        [
            *("{} | {}", "{} && {}", "{} || {}", "{}; {}", "( {} ) | {}", "{{ {}; }}|{}"),
            *('echo "$( {} )" | {}', "if {}; then {}; fi", "for x in $( {} ); do {}; done"),
            "case a in b|c) {};; *) {};; esac",
        ]
    )
    return st.builds(str.format, templates, commands, commands)


SIMPLE_COMMANDS = st.sampled_from(["echo a", "cat", "grep b", "echo '|' \\; \")\" fi", "false"])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.recursive(SIMPLE_COMMANDS, extend_commands, max_leaves=6))
def test_instrumentation_changes_neither_output_nor_status(command):
    # A write to a closed pipe is a race condition, so its exit status is ignored.
    command = "trap '' PIPE; echo() { command echo \"$@\" 2>&- || :; }; " + command
    expected, actual = (
        run_script(["sh"], command),
        run_script(["sh"], instrument_check(command).script),
    )
    assert (actual.stdout, actual.exit_code) == (expected.stdout, expected.exit_code)


@given(st.text("ab |&;(){}$'\"`\\#<>!\n"))
def test_parser_accepts_any_text(command):
    assert len(instrument_check(command).script) >= len(command)
