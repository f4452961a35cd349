"""Serializes a calendar's signed entries as the JSON document that `rota inspect` reads."""

from collections.abc import Iterator

import orjson

from rota_sync.storage.logs import CalendarLog


def iter_export_chunks(log: CalendarLog) -> Iterator[bytes]:
    """Yield the document in chunks of one page of entries, so that it is never held in memory."""
    yield b'{"calId":%b,"log":[' % orjson.dumps(log.id)
    for page_index, encoded_entries in enumerate(log.iter_encoded_pages()):
        yield (b",\n" if page_index else b"\n") + b",\n".join(encoded_entries)
    yield b"\n]}\n"
