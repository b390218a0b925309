"""JSON in which no number passes through a float."""

import json
from decimal import Decimal
from typing import Any

# The encoder cannot write a Decimal, so it writes this string, which is then replaced.
_MARK = "\udead"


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


_decode = json.JSONDecoder(parse_float=_read_decimal, parse_constant=_refuse).decode
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_mark).encode


def parse_json(text: str | bytes) -> Any:
    """Read JSON. A number is an `int`, or a `Decimal` if it has a fraction or an exponent."""
    return _decode(text if isinstance(text, str) else text.decode())


def dump_json(value: object) -> bytes:
    """Write JSON. A `Decimal` that was read is spelled as it was."""
    _decimals.clear()
    text = _encode(value)
    if _decimals:
        pieces = text.split(f'"{_MARK}"')
        if len(pieces) != len(_decimals) + 1:
            raise ValueError("a string is half a surrogate pair")
        _decimals.append("")
        text = "".join([piece + number for piece, number in zip(pieces, _decimals, strict=True)])
    return text.encode(errors="backslashreplace")
