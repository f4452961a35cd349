"""Parses as much of the shell's grammar as is needed to find each pipeline stage."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

_OPERATOR = re.compile(r"\|\||&&|<<[<-]?|[<>][&|]|&>|\|&|;;|[|;&()<>\n]")
_LITERAL = re.compile(r"\\.|\$\{[^{}]*\}", re.DOTALL)
_BACKTICKS = re.compile(r"`(?:\\.|[^`\\])*`", re.DOTALL)
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_ASSIGNMENT = re.compile(r"\w+=")
_BASH_KEYWORDS = ("[[", "function", "select", "coproc", "time")
# Programs that run the command in their arguments.
_WRAPPERS = ("command", "env", "nice", "sudo", "timeout", "xargs")
_SHELL_INVOCATION = re.compile(r"(?:^| )(?:\S*/)?(?:ba|da)?sh(?: -\w+| pipefail)* -[a-z]*c$")
# Scripts whose text is the same before and after quote removal, apart from variables.
_QUOTED_SCRIPT = re.compile(r"""'[^']*'|"(?:[^"\\`$]|\$(?!\())*\"""")


class PipelineStage(NamedTuple):
    """A command whose standard output is piped to another."""

    start: int
    end: int
    words: tuple[str, ...]
    """The tokens of a simple command, from its program on."""
    script_starts: tuple[int, ...]
    """The offset of each `sh -c` script that contains it, outermost first."""

    def list_programs(self) -> list[str]:
        """Return its program and, for a wrapper or git, the words that may name another."""
        names = [PurePosixPath(word).name for word in self.words]
        return names if names and names[0] in _WRAPPERS else names[: 1 + (names[:1] == ["git"])]


class _UnsupportedSyntaxError(Exception):
    """The script is invalid, or is not POSIX."""


def find_stages(
    text: str, start: int = 0, script_starts: tuple[int, ...] = ()
) -> list[PipelineStage]:
    """Return the stages in `text[start:]`, or none if it cannot be parsed.

    As with `set -e`, a pipeline that is tested with `||`, `if`, `while` or `!` is left out.
    """
    parser = _ShellParser(text, start, script_starts)
    try:
        parser.parse_list("")
    except (_UnsupportedSyntaxError, RecursionError):
        return []
    return parser.stages


class _ShellParser:
    def __init__(self, text: str, offset: int, script_starts: tuple[int, ...]) -> None:
        self.stages: list[PipelineStage] = []
        self._text, self._offset, self._script_starts = text, offset, script_starts
        # For each here-document that starts at the next line, a pattern for its last line.
        self._here_documents: list[re.Pattern[str]] = []

    def parse_list(self, *terminators: str) -> str:
        """Parse commands up to one of `terminators`, and return it. "" is the end of the text."""
        first_stage = len(self.stages)
        stage_start, is_negated = -1, False
        words: list[str] = []
        while True:
            start, token = self._read_token()
            if token in terminators and (not words or token in ("", ")", ";;")):
                return token
            if token in ("", ")", "|&", ";;") or (token in _BASH_KEYWORDS and not words):
                raise _UnsupportedSyntaxError
            if token == "|":
                if stage_start >= 0 and not is_negated:
                    self.stages.append(
                        PipelineStage(stage_start, start, tuple(words), self._script_starts)
                    )
                stage_start, words = -1, []
            elif token == "\n" and stage_start < 0:
                continue  # A blank line, or a line break after an operator.
            elif token in ("||", "&&", ";", "&", "\n"):
                if token == "||":
                    del self.stages[first_stage:]
                elif token != "&&":
                    first_stage = len(self.stages)
                stage_start, words, is_negated = -1, [], False
            elif token == "!" and not words:
                is_negated = True
            else:
                stage_start = start if stage_start < 0 else stage_start
                if (token == "(" or not words) and self._parse_compound(start, token):
                    words = []
                elif words or not _ASSIGNMENT.match(token):
                    self._parse_argument(words, start, token)
                    words.append(token)

    def _parse_argument(self, words: list[str], start: int, token: str) -> None:
        if words[-1:] in (["<<"], ["<<-"]):
            indent = "\t*" if words[-1] == "<<-" else ""
            delimiter = re.escape(re.sub(r"""['"\\]""", "", token))
            self._here_documents.append(re.compile(f"^{indent}{delimiter}$\n?", re.MULTILINE))
        elif words and _QUOTED_SCRIPT.fullmatch(token):
            invocation = _SHELL_INVOCATION.search(" ".join(words))
            if invocation and (not invocation.start() or words[0] in _WRAPPERS):
                script_starts = (*self._script_starts, start + 1)
                self.stages += find_stages(self._text[: self._offset - 1], start + 1, script_starts)

    def _parse_compound(self, start: int, token: str) -> bool:
        """Parse the compound command that `token` opens. Return False if it opens none."""
        if token == "(" and (self._text.startswith("((", start) or self._follows_glob(start)):
            self._parse_condition(")")  # In bash's arithmetic and globs, `|` is not a pipe.
        elif token in ("(", "{"):
            self.parse_list(")" if token == "(" else "}")
        elif token in ("for", "while", "until"):
            (self.parse_list if token == "for" else self._parse_condition)("do")
            self.parse_list("done")
        elif token == "if":
            while token in ("if", "elif"):
                self._parse_condition("then")
                token = self.parse_list("elif", "else", "fi")
            if token == "else":
                self.parse_list("fi")
        elif token == "case":
            self._read_token()
            self._skip_to_token("in")
            while self._skip_to_token(")", "esac") == ")" and self.parse_list(";;", "esac") == ";;":
                pass
        else:
            return False
        return True

    def _follows_glob(self, offset: int) -> bool:
        return self._text.endswith(("?", "*", "+", "@", "!"), 0, offset)

    def _parse_condition(self, terminator: str) -> None:
        stage_count = len(self.stages)
        self.parse_list(terminator)
        del self.stages[stage_count:]

    def _skip_to_token(self, *expected: str) -> str:
        while (token := self._read_token()[1]) not in expected:
            if not token:
                raise _UnsupportedSyntaxError
        return token

    def _read_token(self) -> tuple[int, str]:
        text = self._text
        blanks = _BLANKS.match(text, self._offset)
        start = self._offset = blanks.end() if blanks else self._offset
        if operator := _OPERATOR.match(text, start):
            self._offset = operator.end()
            if operator[0] == "\n":
                self._skip_here_documents()
            return start, operator[0]
        while self._offset < len(text) and text[self._offset] not in " \t\n|;&()<>":
            self._skip_word_part(is_quoted=False)
        return start, text[start : self._offset]

    def _skip_here_documents(self) -> None:
        while self._here_documents:
            last_line = self._here_documents.pop(0).search(self._text, self._offset)
            self._offset = last_line.end() if last_line else len(self._text)

    def _skip_word_part(self, *, is_quoted: bool) -> None:
        text, offset = self._text, self._offset
        if offset >= len(text):
            raise _UnsupportedSyntaxError
        self._offset += 1
        if literal := _LITERAL.match(text, offset):
            self._offset = literal.end()
        elif backticks := _BACKTICKS.match(text, offset):
            self._offset = backticks.end()
            # These escapes are removed before the inner script is parsed.
            if not re.search(r'\\[\\`$"]', backticks[0]):
                self.stages += find_stages(
                    text[: self._offset - 1], offset + 1, self._script_starts
                )
        elif text.startswith("${", offset):
            raise _UnsupportedSyntaxError
        elif text.startswith("$((", offset):
            self._offset += 1
            self._parse_condition(")")  # In arithmetic, `|` is not a pipe.
        elif text.startswith("$(", offset):
            self._offset += 1
            self.parse_list(")")
        elif text[offset] == "'" and not is_quoted:
            self._offset = text.find("'", offset + 1) + 1
            if not self._offset:
                raise _UnsupportedSyntaxError
        elif text[offset] == '"':
            while not text.startswith('"', self._offset):
                self._skip_word_part(is_quoted=True)
            self._offset += 1
