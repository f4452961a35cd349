"""Stores the job state in a separate file, so that the owner can delete it if it is corrupt."""

from pathlib import Path
from typing import Any, TypeVar

import orjson

from rota.errors import RotaError
from rota.host.files import write_durably
from rota.host.paths import ensure_private_directory
from rota.serialization import RecordCodec
from rota_runner.triggers.job_cards.rules import Job, JobCheckState

T = TypeVar("T")

FORMAT_VERSION = 1
_JOB_CODEC, _STATE_CODEC = RecordCodec(Job), RecordCodec(JobCheckState)


def load_state(path: Path) -> JobCheckState:
    """Raise RotaError for an unreadable file: an empty state would reset the daily run count."""
    try:
        document = orjson.loads(path.read_bytes())
        if document["format"] > FORMAT_VERSION:
            raise RotaError(f"its state, {path}, was written by a newer Rota. Upgrade this one")
        jobs = {name: _decode_record(_JOB_CODEC, job) for name, job in document["jobs"].items()}
        values = {"day": document["day"], "runs_today": document["runs_today"], "jobs": jobs}
        state = _decode_record(_STATE_CODEC, values)
    except FileNotFoundError:
        return JobCheckState()
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise RotaError(
            f"its state, {path}, is unreadable. Deleting that makes every job due once more"
        ) from error
    return state


def save_state(path: Path, state: JobCheckState) -> None:
    jobs = {name: _JOB_CODEC.to_dict(job) for name, job in state.jobs.items()}
    try:
        ensure_private_directory(path.parent)
        write_durably(
            path,
            orjson.dumps({"format": FORMAT_VERSION, **_STATE_CODEC.to_dict(state), "jobs": jobs}),
        )
    except OSError as error:
        raise RotaError(f"its state, {path}, cannot be written: {error.strerror}") from error


def _decode_record(codec: RecordCodec[T], values: dict[str, Any]) -> T:
    """Raise TypeError for an unknown or missing key, or a scalar of the wrong type."""
    record = codec.from_dict(values)
    for key, value in values.items():
        expected_type = codec.types_by_key[key]
        if isinstance(expected_type, type) and not isinstance(value, expected_type):
            raise TypeError(key)
    return record
