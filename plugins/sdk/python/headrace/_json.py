"""JSON in which no number passes through a float."""

import json
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any

# The encoder cannot write a Decimal, so it writes this string, which is then replaced.
_MARK = "\udead"
_QUOTED_MARK = f'"{_MARK}"'


class _Spelled(Decimal):
    """A number as it was read. Arithmetic on it gives a plain Decimal."""

    __slots__ = ("text",)
    text: str


def _read_decimal(text: str) -> Decimal:
    number = _Spelled(text)
    number.text = text
    return number


def _refuse(word: str) -> None:
    raise ValueError(f"JSON has no {word}")


_decimals: list[str] = []


def _mark(value: object) -> str:
    if not isinstance(value, Decimal):
        raise TypeError(f"JSON has no {type(value).__name__}; make it a string or a number first")
    if not value.is_finite():
        _refuse(str(value))
    _decimals.append(getattr(value, "text", None) or str(value))
    return _MARK


_decoder = json.JSONDecoder(parse_float=_read_decimal, parse_constant=_refuse)
_scan = _decoder.scan_once  # type: ignore[attr-defined]
# The objects and arrays that are being written, by which one that contains itself is found.
_open: dict[int, object] = {}
# `JSONEncoder.encode` would make this anew for each value.
_encode = json.encoder.c_make_encoder(_open, _mark, encode_basestring, None, ":", ",", False, False, False)  # type: ignore[attr-defined]


def parse_json(text: str | bytes) -> Any:
    """Read JSON. A number is an `int`, or a `Decimal` if it has a fraction or an exponent."""
    if not isinstance(text, str):
        text = text.decode()
    try:
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except StopIteration:
        pass
    # This one allows white space around the value, and words the errors.
    return _decoder.decode(text)


def dump_json(value: object) -> bytes:
    """Write JSON. A `Decimal` that was read is spelled as it was."""
    if type(value) is str:
        return encode_basestring(value).encode("utf-8", "backslashreplace")
    _decimals.clear()
    _open.clear()
    text = "".join(_encode(value, 0))
    if _decimals:
        pieces = text.split(_QUOTED_MARK)
        if len(pieces) != len(_decimals) + 1:
            raise ValueError("a string is half a surrogate pair")
        # The numbers go between the pieces.
        parts = pieces + _decimals
        parts[::2], parts[1::2] = pieces, _decimals
        text = "".join(parts)
    return text.encode("utf-8", "backslashreplace")
