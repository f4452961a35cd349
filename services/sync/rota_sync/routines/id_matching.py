"""Matches ids by prefix, and formats the errors of ambiguous names."""

from collections.abc import Iterable

from rota.errors import BadInputError
from rota.text import quote_name, shorten_id
from rota_sync.routines.index import MIN_PREFIX_CHARS

_MAX_CHOICES_SHOWN = 8


def match_ids(id_prefix: str, ids: Iterable[str]) -> list[str]:
    """Return the id equal to `id_prefix`, or all ids whose full or short form starts with it."""
    matches = []
    for identifier in ids:
        if identifier == id_prefix:
            return [identifier]
        if (
            len(id_prefix) >= MIN_PREFIX_CHARS
            and id_prefix in identifier
            and (identifier.startswith(id_prefix) or shorten_id(identifier).startswith(id_prefix))
        ):
            matches.append(identifier)
    return matches


def build_ambiguity_error(name: str, choices: Iterable[str], *, field: str) -> BadInputError:
    sorted_choices = sorted(choices)
    suffix = ", and more" if len(sorted_choices) > _MAX_CHOICES_SHOWN else ""
    return BadInputError(
        f"{quote_name(name)} names more than one {field}. "
        f"Use one of these ids: {', '.join(sorted_choices[:_MAX_CHOICES_SHOWN])}{suffix}.",
        field=field,
    )
