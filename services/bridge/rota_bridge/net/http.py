"""Reads and encodes HTTP/1.1 messages with h11."""

import asyncio

import h11

_READ_SIZE_BYTES = 64 * 1024


async def read_event(connection: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(_READ_SIZE_BYTES))
    return event


def encode_message(
    connection: h11.Connection, head: h11.Request | h11.Response, body: bytes
) -> bytes:
    events = [head, *([h11.Data(body)] if body else []), h11.EndOfMessage()]
    return b"".join(connection.send(event) or b"" for event in events)
