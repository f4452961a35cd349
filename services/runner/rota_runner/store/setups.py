"""Stores each session's local configuration, which is never replicated to other machines."""

from dataclasses import dataclass, field
from typing import Annotated

import orjson

from rota.serialization import Key, RecordCodec
from rota_runner.store.database import Database


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionSetup:
    """protos/rota/v1/admin.proto describes each field."""

    name: Annotated[str, Key("name")]
    working_directory: Annotated[str, Key("folder")]
    agent: Annotated[str, Key("agent")]
    agent_command: Annotated[str, Key("agent_command")] = ""
    cage: Annotated[str, Key("cage")]
    shares: Annotated[list[str], Key("shares")] = field(default_factory=list)
    secrets: Annotated[dict[str, str], Key("secrets")] = field(default_factory=dict, repr=False)
    jobs_directory: Annotated[str, Key("jobs")] = ""
    added_ms: Annotated[int, Key("added_ms")] = 0


_CODEC = RecordCodec(SessionSetup)


class SetupRepository:
    """Reads and writes the `setups` table."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def list_all(self) -> list[SessionSetup]:
        return [
            self._db.decode_record(_CODEC, json)
            for (json,) in self._db.read("SELECT json FROM setups")
        ]

    def save(self, setup: SessionSetup) -> None:
        self._db.write(
            "REPLACE INTO setups VALUES (?, ?)", setup.name, orjson.dumps(_CODEC.to_dict(setup))
        )

    def remove(self, session: str) -> None:
        """Delete `session` except its runs and spend, so that re-adding it resets neither."""
        for table in "setups", "progress", "baselines", "agent_states", "turns":
            self._db.write(f"DELETE FROM {table} WHERE session = ?", session)
