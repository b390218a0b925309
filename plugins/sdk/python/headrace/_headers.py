"""A record's headers, which stay packed until they are read."""

from collections.abc import Iterable, Iterator
from struct import Struct

_LENGTH = Struct("<i")


def _pack(headers: Iterable[tuple[str, bytes | None]]) -> bytes:
    parts = (part for name, value in headers for part in (name.encode(), value))
    return b"".join([_LENGTH.pack(-1) if part is None else _LENGTH.pack(len(part)) + part for part in parts])


class Headers:
    """Names and values in their order. A name may repeat, and a value may be None."""

    __slots__ = ("_packed",)

    def __init__(self, packed: bytes = b"") -> None:
        self._packed = packed

    def __iter__(self) -> Iterator[tuple[str, bytes | None]]:
        packed, at = self._packed, 0
        while at < len(packed):
            name_end = at + 4 + _LENGTH.unpack_from(packed, at)[0]
            name, length = packed[at + 4 : name_end].decode(), _LENGTH.unpack_from(packed, name_end)[0]
            at = name_end + 4 + max(length, 0)
            yield name, None if length < 0 else packed[name_end + 4 : at]

    def __contains__(self, name: str) -> bool:
        return any(other == name for other, _ in self)

    def __getitem__(self, name: str) -> str | None:
        if name not in self:
            raise KeyError(name)
        return self.get(name)

    def __setitem__(self, name: str, value: str | bytes | None) -> None:
        """Replace all headers with this name by one."""
        del self[name]
        self.append(name, value)

    def __delitem__(self, name: str) -> None:
        if self._packed:
            self._packed = _pack(header for header in self if header[0] != name)

    def __repr__(self) -> str:
        return f"Headers({list(self)})"

    def get(self, name: str) -> str | None:
        """Return the text of the last header with this name."""
        value = self.get_bytes(name)
        return None if value is None else value.decode()

    def get_bytes(self, name: str) -> bytes | None:
        return dict(iter(self)).get(name)

    def append(self, name: str, value: str | bytes | None) -> None:
        if not isinstance(value, str | bytes | None):
            raise TypeError(f"a header's value is str, bytes or None, and not {type(value).__name__}")
        self._packed += _pack([(name, value.encode() if isinstance(value, str) else value)])
