"""The record that a transform takes and returns."""

from typing import Any, Literal

from . import _fields
from ._headers import Headers
from ._json import dump_json, parse_json

Format = Literal["bytes", "text", "json"]

# How a record holds its key or value: as an object that was assigned or parsed, or else as bytes that are known to be
# valid in their format. The numbers are those of the plugin contract, in which 0 is null.
OBJECT, BYTES, TEXT, JSON = range(4)
FORMATS: dict[int, Format] = {BYTES: "bytes", TEXT: "text", JSON: "json"}

HEADERS_REPLACED = "headers were replaced; set each one, as in record.headers[name] = value"
_NO_OBJECT = "the value is not a JSON object, so it has no fields"


class Raw:
    """A key or a value as bytes, and how they are to be read."""

    __slots__ = ("data", "format")

    def __init__(self, format: Format, data: bytes) -> None:
        self.format, self.data = format, data

    def __repr__(self) -> str:
        return f"Raw({self.format!r}, {self.data!r})"


def to_raw(held: object) -> Raw | None:
    if held is None or isinstance(held, Raw):
        return held
    if isinstance(held, str):
        return Raw("text", held.encode())
    if isinstance(held, (bytes, bytearray)):
        return Raw("bytes", bytes(held))
    return Raw("json", dump_json(held))


def _read(held: Any, form: int) -> tuple[object, int, Any]:
    """Return what to hold from now on, how, and what it means. A dict or a list is held itself, since it may change."""
    if form:
        format, data = FORMATS[form], held
    elif isinstance(held, Raw):
        format, data = held.format, held.data
    else:
        return held, form, held
    if format != "json":
        return held, form, data.decode() if format == "text" else data
    parsed = parse_json(data)
    return (parsed, OBJECT, parsed) if isinstance(parsed, (dict, list)) else (held, form, parsed)


class Record:
    """One record.

    `key` and `value` read as their format says: parsed JSON, a str or bytes, and None for null. Change one in place, or
    assign to it: a str becomes text, bytes stay bytes, None is null, a `Raw` is taken as it is, and all else is JSON.

    `field`, `set_field` and `remove_field` reach one top-level field of the value, and parse no other. They raise a
    `TypeError` unless the record is a tombstone or its value is a JSON object, even one held as text or bytes.

    Changing `topic` sends the record to another topic or table. A change to `partition` or `offset` has no effect.
    `timestamp` is in milliseconds since 1970.
    """

    __slots__ = ("_headers", "_key", "_key_form", "_value", "_value_form", "offset", "partition", "timestamp", "topic")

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
        self._key: Any = key
        self._value: Any = value
        self._key_form = self._value_form = OBJECT
        # Packed, until they are asked for.
        self._headers: Headers | bytes = b""
        if headers is not None:
            self.headers = headers
        self.topic, self.partition, self.offset, self.timestamp = topic, partition, offset, timestamp

    @property
    def key(self) -> Any:
        if self._key_form == TEXT:
            return self._key.decode()
        self._key, self._key_form, key = _read(self._key, self._key_form)
        return key

    @key.setter
    def key(self, key: object) -> None:
        self._key, self._key_form = key, OBJECT

    @property
    def value(self) -> Any:
        if type(self._value) is dict:
            return self._value
        self._value, self._value_form, value = _read(self._value, self._value_form)
        return value

    @value.setter
    def value(self, value: object) -> None:
        self._value, self._value_form = value, OBJECT

    @property
    def headers(self) -> Headers:
        if isinstance(self._headers, bytes):
            self._headers = Headers(self._headers)
        return self._headers

    @headers.setter
    def headers(self, headers: Headers) -> None:
        if isinstance(headers, bytes):
            raise TypeError(HEADERS_REPLACED)
        self._headers = headers

    @property
    def raw_key(self) -> Raw | None:
        if self._key_form:
            self._key, self._key_form = Raw(FORMATS[self._key_form], self._key), OBJECT
        return to_raw(self._key)

    @property
    def raw_value(self) -> Raw | None:
        """The value's bytes, or None in a tombstone."""
        if self._value_form:
            self._value, self._value_form = Raw(FORMATS[self._value_form], self._value), OBJECT
        return to_raw(self._value)

    def field(self, name: str, default: Any = None) -> Any:
        """Return the value's last field of this name, or `default` if there is none, as in a tombstone.

        A dict or a list is a copy. To change what is in it, give it back to `set_field`.
        """
        value = self._value
        if value is None:
            return default
        if isinstance(value, dict):
            found = value.get(_fields.checked(name), default)
            return parse_json(dump_json(found)) if name in value and isinstance(found, (dict, list)) else found
        text = _fields.get(self._object_text(), name)
        return default if text is None else parse_json(text)

    def set_field(self, name: str, value: object) -> None:
        """Give every field of this name the JSON of `value`, or else add one at the end. A tombstone raises."""
        if self._value is None:
            raise TypeError("the value is null, so no field can be set in it")
        if isinstance(self._value, dict):
            self._value[_fields.checked(name)] = parse_json(dump_json(value))
        else:
            self._value, self._value_form = _fields.put(self._object_text(), name, dump_json(value)), JSON

    def remove_field(self, name: str) -> None:
        """Remove every field of this name. It does nothing to a tombstone, or if there is no such field."""
        if isinstance(self._value, dict):
            self._value.pop(_fields.checked(name), None)
        elif self._value is not None:
            text = self._object_text()
            changed = _fields.remove(text, name)
            if changed is not text:
                self._value, self._value_form = changed, JSON

    def _object_text(self) -> bytes:
        text: bytes = self._value
        if self._value_form != JSON:
            raw = None if self._value_form else to_raw(text)
            text = bytes(raw.data) if raw else text
            try:
                parse_json(text)
            except ValueError:
                raise TypeError(_NO_OBJECT) from None
        if text.lstrip()[:1] != b"{":
            raise TypeError(_NO_OBJECT)
        return text

    def copy(self, **changes: object) -> "Record":
        """Return a record that shares nothing with this one, as in `record.copy(topic="items", value=item)`."""
        copy = Record(None, None, None, self.topic, self.partition, self.offset, self.timestamp)
        copy._headers = self._headers if isinstance(self._headers, bytes) else self._headers._packed
        if "key" not in changes:
            copy._key, copy._key_form = self._key if self._key_form else self.raw_key, self._key_form
        if "value" not in changes:
            copy._value, copy._value_form = self._value if self._value_form else self.raw_value, self._value_form
        for name, change in changes.items():
            setattr(copy, name, change)
        return copy

    def __repr__(self) -> str:
        return f"Record(topic={self.topic!r}, offset={self.offset}, key={self.raw_key}, value={self.raw_value})"
