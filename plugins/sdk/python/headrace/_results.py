"""Packs what a transform makes of a batch."""

from collections.abc import Iterable
from struct import Struct
from typing import Any

from ._headers import Headers
from ._host import NO_TIMESTAMP
from ._record import FORMATS, HEADERS_REPLACED, Record, to_raw

UNCHANGED = -1
EMIT, DROP, REJECT = 0, 1, 2
NUMBERS = {format: number for number, format in FORMATS.items()}

# The format and bytes of a key or value as it came.
Datum = tuple[int, bytes | None]
# A record's topic, key, value and headers as they came.
Before = tuple[str, Datum, Datum, object]

pack_shape = Struct("<8i").pack
pack_timestamp = Struct("<q").pack
# For each index, the shape that keeps its record. It grows to the largest batch.
keep_shapes: list[bytes] = []


class Results:
    """Keeps each record as it is, unless a method says otherwise. Those are called in the order of the records."""

    __slots__ = ("chunks", "shapes", "source_timestamps", "timestamps")

    def __init__(self, timestamps: bytes) -> None:
        count = len(timestamps) // 8
        for index in range(len(keep_shapes), count):
            keep_shapes.append(pack_shape(index, EMIT, UNCHANGED, UNCHANGED, 0, UNCHANGED, 0, UNCHANGED))
        # For each record, the shapes of all its results.
        self.shapes = keep_shapes[:count]
        self.source_timestamps = timestamps
        # For each record that is replaced, the timestamps of all its results.
        self.timestamps: dict[int, bytes] = {}
        self.chunks: list[bytes] = []

    def change_value(self, index: int, record: Record, before: Datum) -> None:
        format, size = describe_datum(record._value, record._value_form, before, self.chunks)
        self.shapes[index] = pack_shape(index, EMIT, UNCHANGED, UNCHANGED, 0, format, size, UNCHANGED)

    def replace(self, index: int, outcome: object, before: Before) -> bool:
        """Take all that the transform gave, or nothing if it raises. Tell whether there is any record in it."""
        shapes, timestamps = [], []
        chunks: list[bytes] = []
        for result in records_in(outcome):
            shapes.append(pack_shape(index, EMIT, *describe(result, before, chunks)))
            timestamps.append(pack_timestamp(timestamp_of(result)))
        if shapes:
            self.shapes[index] = b"".join(shapes)
            self.timestamps[index] = b"".join(timestamps)
            self.chunks += chunks
        return bool(shapes)

    def emit_nothing(self, index: int, action: int, reason: bytes) -> None:
        self.shapes[index] = pack_shape(index, action, len(reason), UNCHANGED, 0, UNCHANGED, 0, UNCHANGED)
        self.chunks.append(reason)

    def finish(self) -> tuple[bytes, bytes, bytes]:
        timestamps, kept = [], 0
        for index, packed in self.timestamps.items():
            timestamps += [self.source_timestamps[kept : 8 * index], packed]
            kept = 8 * index + 8
        timestamps.append(self.source_timestamps[kept:])
        return b"".join(self.shapes), b"".join(timestamps), b"".join(self.chunks)


def records_in(outcome: object) -> Iterable[object]:
    """None is no way to drop a record, since a forgotten `return` would then lose them all in silence."""
    if isinstance(outcome, (Record, dict, str, bytes)):
        return (outcome,)
    return outcome if isinstance(outcome, (list, Iterable)) else (outcome,)


def describe(result: Any, before: Before, chunks: list[bytes]) -> tuple[int, ...]:
    """Return a result's six lengths and formats, and add the parts that have changed to `chunks`."""
    if not isinstance(result, Record):
        raise TypeError(f"transform gave {type(result).__name__}; return the record to keep it, or [] to drop it")
    packed = result._headers
    if not isinstance(packed, bytes):
        if not isinstance(packed, Headers):
            raise TypeError(HEADERS_REPLACED)
        packed = packed._packed
    topic, key, value, headers = before
    return (
        UNCHANGED if result.topic == topic else add(result.topic.encode(), chunks),
        *describe_datum(result._key, result._key_form, key, chunks),
        *describe_datum(result._value, result._value_form, value, chunks),
        UNCHANGED if packed is headers else add(packed, chunks),
    )


def describe_datum(held: Any, form: int, before: Datum, chunks: list[bytes]) -> tuple[int, int]:
    """Return the format and length of a key or value, as a record holds it."""
    if not form:
        raw = to_raw(held)
        if raw is None:
            return 0, 0
        form, held = NUMBERS[raw.format], raw.data if type(raw.data) is bytes else bytes(memoryview(raw.data))
    if (form, held) == before:
        return UNCHANGED, 0
    chunks.append(held)
    return form, len(held)


def add(chunk: bytes, chunks: list[bytes]) -> int:
    chunks.append(chunk)
    return len(chunk)


def timestamp_of(result: Any) -> int:
    time = result.timestamp
    if time is None:
        return NO_TIMESTAMP
    if not isinstance(time, int) or abs(time) >= 1 << 63:
        raise TypeError("a timestamp is an int of milliseconds since 1970, or None")
    return time
