"""Finds and changes the top-level fields of a JSON object in its text, which must be valid.

Python is slow at going through a text, so all that is left to `bytes` and `re`: a search finds the name, and a count of
the quotes and braces before it tells whether it is at the top level.
"""

import re
import sys
from codecs import utf_16_be_encode
from collections.abc import Callable
from functools import lru_cache

from ._json import dump_json

# Where a field's name starts, where its value starts, and where that ends.
Span = tuple[int, int, int]

_BACKSLASH, _BRACE = b"\\{"
_SHORT_ESCAPES = {'"': "\2", "\\": "\1", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
# A name that begins with one of these could also be what lies between two strings.
_AFTER_STRING = frozenset(b" ,:]}")
_ALL_BUT_QUOTES_AND_BRACES = bytes(set(range(256)) - set(b'"{}'))

# Its group is the value, or nothing at the start of an object or array.
_after_name = re.compile(rb'\s*:\s*("[^"]*"|[^\s,}{[]*)').match
# A possessive repeat takes no memory for each string. Python has it from 3.11, and tests may run on an older one.
_REPEAT = b"*+" if sys.version_info >= (3, 11) else b"*"
_next_bracket = re.compile(rb'[^"{}[\]]*(?:"[^"]*"[^"{}[\]]*)%b(?:([{[])|[}\]])' % _REPEAT).match
_comma = re.compile(rb"\s*,\s*").match


def checked(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a field's name is a str, and not {type(name).__name__}")
    return name


@lru_cache(maxsize=1024)
def _quoted(name: str) -> bytes:
    return dump_json(checked(name))


@lru_cache(maxsize=1024)
def _any_spelling(name: str) -> Callable[[bytes, int], re.Match[bytes] | None]:
    """Return a search for the name with any of its characters escaped, in a text that `_find` has masked."""
    pattern = b""
    for character in name:
        units = utf_16_be_encode(character, "surrogatepass")[0].hex(" ", 2).encode().split()
        spellings = [b"".join(rb"\\u(?i:%b)" % unit for unit in units)]
        if character in _SHORT_ESCAPES:
            spellings.append(rb"\\" + _SHORT_ESCAPES[character].encode())
        if character >= " " and character not in '"\\':
            spellings.append(re.escape(character.encode(errors="surrogatepass")))
        pattern += b"(?:%b)" % b"|".join(spellings)
    return re.compile(b'"%b"' % pattern).search


def _find(text: bytes, name: str) -> list[Span]:
    quoted, search = _quoted(name), None
    if _BACKSLASH in text:
        # From here on every quote starts or ends a string, and every backslash starts an escape.
        text = text.replace(b"\\\\", b"\\\1").replace(b'\\"', b"\\\2")
        if _BACKSLASH in quoted or b"/" in quoted or b"\\u" in text:
            search = _any_spelling(name)
    spans: list[Span] = []
    # `depth` objects are open at `counted`, which is outside any string.
    start = counted = depth = 0
    while True:
        if search is None:
            start = text.find(quoted, start)
            if start < 0:
                return spans
            name_end = start + len(quoted)
        elif spelled := search(text, start):
            start, name_end = spelled.span()
        else:
            return spans

        if value := _after_name(text, name_end):
            # Before most names no object but the outermost has begun.
            if counted == 0 and text.find(_BRACE, 1, start) < 0 and text[start + 1] not in _AFTER_STRING:
                counted, depth = start, 1
            elif (opened := _opened(text[counted:start])) is not None:
                counted, depth = start, depth + opened
            else:
                # This quote ends a string. Counting up to there keeps the next match from going through it all again.
                counted, depth = start + 1, depth + (_opened(text[counted : start + 1]) or 0)
            if counted == start and depth == 1:
                value_start, end = value.span(1)
                if value_start == end:
                    end = _end_of_nested(text, end)
                spans.append((start, value_start, end))
                start = counted = end
                continue
        start += 1


def _opened(part: bytes) -> int | None:
    """Return how many more objects this part of a text opens than it closes, or None if it ends in a string."""
    pieces = part.translate(None, _ALL_BUT_QUOTES_AND_BRACES).replace(b'""', b"").split(b'"')
    braces = b"".join(pieces[::2])
    return 2 * braces.count(_BRACE) - len(braces) if len(pieces) % 2 else None


def _end_of_nested(text: bytes, at: int) -> int:
    depth = 0
    while bracket := _next_bracket(text, at):
        at = bracket.end()
        depth += 1 if bracket.lastindex else -1
        if depth == 0:
            break
    return at


def get(text: bytes, name: str) -> bytes | None:
    """Return the JSON of the last field with this name."""
    spans = _find(text, name)
    if not spans:
        return None
    _, start, end = spans[-1]
    return text[start:end]


def put(text: bytes, name: str, value: bytes) -> bytes:
    """Give this JSON to every field with this name, or else to a new one at the end."""
    spans = _find(text, name)
    if not spans:
        head = text.rstrip()[:-1].rstrip()
        comma = b"" if head[-1] == _BRACE else b","
        return b"".join((head, comma, _quoted(name), b":", value, text[len(head) :]))
    pieces, kept = [], 0
    for _, start, end in spans:
        pieces.append(text[kept:start])
        kept = end
    pieces.append(text[kept:])
    return value.join(pieces)


def remove(text: bytes, name: str) -> bytes:
    """Remove every field with this name. Return `text` itself if there is none."""
    pieces, kept = [], 0
    for start, _, end in _find(text, name):
        pieces.append(text[kept:start])
        if comma := _comma(text, end):
            kept = comma.end()
        else:
            pieces, kept = [b"".join(pieces).rstrip().removesuffix(b",")], end
    return b"".join((*pieces, text[kept:])) if pieces else text
