"""The record that a transform takes and returns."""

from typing import Any, Literal

from ._headers import Headers
from ._json import dump_json, parse_json

Format = Literal["bytes", "text", "json"]


class Raw:
    """A key or a value as bytes, and how they are to be read."""

    __slots__ = ("data", "format")

    def __init__(self, format: Format, data: bytes) -> None:
        self.format, self.data = format, data

    def __repr__(self) -> str:
        return f"Raw({self.format!r}, {self.data!r})"


def _raw(held: object) -> Raw | None:
    if held is None or isinstance(held, Raw):
        return held
    if isinstance(held, str):
        return Raw("text", held.encode())
    if isinstance(held, bytes | bytearray):
        return Raw("bytes", bytes(held))
    return Raw("json", dump_json(held))


def _read(held: object) -> tuple[object, Any]:
    """Return what to hold from now on, and what it means. A dict or a list is held itself, since it may be changed."""
    if not isinstance(held, Raw):
        return held, held
    if held.format == "json":
        parsed = parse_json(held.data)
        return parsed if isinstance(parsed, dict | list) else held, parsed
    return held, held.data.decode() if held.format == "text" else held.data


class Record:
    """One record.

    `key` and `value` read as their format says: parsed JSON, a str or bytes, and None for null. Change one in place, or
    assign to it: a str becomes text, bytes stay bytes, None is null, a `Raw` is taken as it is, and all else is JSON.

    Changing `topic` sends the record to another topic or table. A change to `partition` or `offset` has no effect.
    `timestamp` is in milliseconds since 1970.
    """

    __slots__ = ("_key", "_value", "headers", "offset", "partition", "timestamp", "topic")

    def __init__(
        self,
        key: object = None,
        value: object = None,
        headers: Headers | None = None,
        topic: str = "",
        partition: int = 0,
        offset: int = 0,
        timestamp: int | None = None,
    ) -> None:
        self._key, self._value, self.headers = key, value, Headers() if headers is None else headers
        self.topic, self.partition, self.offset, self.timestamp = topic, partition, offset, timestamp

    @property
    def key(self) -> Any:
        self._key, key = _read(self._key)
        return key

    @key.setter
    def key(self, key: object) -> None:
        self._key = key

    @property
    def value(self) -> Any:
        self._value, value = _read(self._value)
        return value

    @value.setter
    def value(self, value: object) -> None:
        self._value = value

    @property
    def raw_key(self) -> Raw | None:
        return _raw(self._key)

    @property
    def raw_value(self) -> Raw | None:
        """The value's bytes, or None in a tombstone."""
        return _raw(self._value)

    def copy(self, **changes: object) -> "Record":
        """Return a record that shares nothing with this one, as in `record.copy(topic="items", value=item)`."""
        key, value = None if "key" in changes else self.raw_key, None if "value" in changes else self.raw_value
        copy = Record(
            key, value, Headers(self.headers._packed), self.topic, self.partition, self.offset, self.timestamp
        )
        for name, change in changes.items():
            setattr(copy, name, change)
        return copy

    def __repr__(self) -> str:
        return f"Record(topic={self.topic!r}, offset={self.offset}, key={self.raw_key}, value={self.raw_value})"
