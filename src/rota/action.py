"""A routine's action, for both `rota.model.Routine` and its protobuf message.

This module is outside `rota.model`, which is too slow for the CLI to import at start-up.
"""

from enum import StrEnum
from typing import Protocol


class Action(StrEnum):
    """What a run does. Each non-empty value is the name of the field that defines the action."""

    NONE = ""
    PROMPT = "prompt"
    RUN = "run"
    NOTIFY = "notify"


ACTION_FIELDS = tuple(action.value for action in Action if action)


class ActionFields(Protocol):
    @property
    def prompt(self) -> str: ...
    @property
    def run(self) -> str: ...
    @property
    def notify(self) -> str: ...


def get_action(routine: ActionFields) -> Action:
    """Return the action of the first non-empty field. A valid `routine` has at most one."""
    if routine.prompt:
        return Action.PROMPT
    if routine.run:
        return Action.RUN
    return Action.NOTIFY if routine.notify else Action.NONE
