"""Parses, formats and matches session names: `machine/name`, or `name` alone.

This module is outside `rota.model`, which is too slow for the CLI to import at start-up.
"""

from typing import NamedTuple, Self


class SessionName(NamedTuple):
    """A session's name. `machine` is None if the name is not qualified."""

    machine: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Split `text` at its last slash. The parts are not validated."""
        machine, separator, name = text.rpartition("/")
        return cls(machine if separator else None, name)

    def __str__(self) -> str:
        return self.name if self.machine is None else f"{self.machine}/{self.name}"

    def matches(self, machine: str | None, name: str) -> bool:
        """Return whether this selects session `name` on `machine`; unqualified, on any machine."""
        return self.name == name and self.machine in (None, machine)
