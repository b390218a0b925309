"""Runs the function in `transform.py` behind the interface `batch-transform`. componentize-py starts from here."""

# A plugin has only the modules that were imported when it was built. `datetime.strptime` imports this one late.
import _strptime  # type: ignore[import-not-found]  # noqa: F401
import importlib
import random
import sys
import traceback
from collections.abc import Iterable
from typing import Any

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.batch_transform import Batch, Results

from headrace import Format, Headers, Raw, Record, log, parse_json

NO_TIMESTAMP = -(1 << 63)
UNCHANGED = -1
EMIT, DROP, REJECT = 0, 1, 2
FORMATS: dict[int, Format] = {1: "bytes", 2: "text", 3: "json"}
NUMBERS = {format: number for number, format in FORMATS.items()}

plugin = importlib.import_module("transform")
if not callable(getattr(plugin, "transform", None)):
    raise TypeError("transform.py must define a function named transform")


def explain(error: BaseException) -> str:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is vars(plugin)]
    place = f" (transform.py:{lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {error}{place}".encode(errors="backslashreplace").decode()


def flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


class BatchTransform(exports.BatchTransform):
    # An object of this class may be made for each call.
    config: tuple[Any, ...] = ()

    def configure(self, config: str) -> None:
        # Every instance starts from the same snapshot, with the same seed.
        random.seed()
        settings = parse_json(config)
        try:
            if hasattr(plugin, "configure"):
                BatchTransform.config = (plugin.configure(settings),)
            elif settings != {}:
                log("warn", "its config is not used, since it defines no function named configure")
        except (Exception, SystemExit) as error:
            raise Err(explain(error)) from None
        finally:
            flush()

    def apply(self, input: Batch) -> Results:
        shapes: list[int] = []
        timestamps: list[int] = []
        chunks: list[bytes] = []
        data, end, transform, config = input.data, 0, plugin.transform, self.config
        for index, time in enumerate(input.timestamps):
            topic, partition, key_format, key_size, value_format, value_size, size = input.shapes[
                7 * index : 7 * index + 7
            ]
            middle = end + key_size
            key = Raw(FORMATS[key_format], data[end:middle]) if key_format else None
            end = middle + value_size
            value = Raw(FORMATS[value_format], data[middle:end]) if value_format else None
            headers = data[end : end + size]
            end += size
            name, timestamp = input.topics[topic], None if time == NO_TIMESTAMP else time
            before = (name, key and (key.format, key.data), value and (value.format, value.data), headers)
            results, kept = len(timestamps), len(chunks)
            try:
                record = Record(key, value, Headers(headers), name, partition, input.offsets[index], timestamp)
                for result in records_in(transform(record, *config)):
                    shapes += (index, EMIT, *describe(result, before, chunks))
                    timestamps.append(timestamp_of(result))
                if len(timestamps) > results:
                    continue
                action, reason = DROP, b""
            except (Exception, SystemExit) as error:
                del shapes[8 * results :], timestamps[results:], chunks[kept:]
                action, reason = REJECT, explain(error).encode()
            shapes += (index, action, len(reason), UNCHANGED, 0, UNCHANGED, 0, UNCHANGED)
            timestamps.append(NO_TIMESTAMP)
            chunks.append(reason)
        flush()
        return Results(shapes, timestamps, b"".join(chunks))


def records_in(outcome: object) -> Iterable[object]:
    """None is no way to drop a record, since a forgotten `return` would then lose them all in silence."""
    return (
        outcome
        if not isinstance(outcome, Record | dict | str | bytes) and isinstance(outcome, Iterable)
        else (outcome,)
    )


def describe(result: Any, before: tuple[str, object, object, bytes], chunks: list[bytes]) -> list[int]:
    """Return a result's six lengths and formats, and add the parts that have changed to `chunks`."""
    if not isinstance(result, Record):
        raise TypeError(f"transform gave {type(result).__name__}; return the record to keep it, or [] to drop it")
    if not isinstance(result.headers, Headers):
        raise TypeError("headers were replaced; set each one, as in record.headers[name] = value")
    topic, key, value, headers = before
    shape = [UNCHANGED if result.topic == topic else add(result.topic.encode(), chunks)]
    for raw, old in ((result.raw_key, key), (result.raw_value, value)):
        if raw is None:
            shape += (0, 0)
        elif (raw.format, raw.data) == old:
            shape += (UNCHANGED, 0)
        else:
            shape += (NUMBERS[raw.format], add(bytes(memoryview(raw.data)), chunks))
    packed = result.headers._packed
    shape.append(UNCHANGED if packed is headers else add(packed, chunks))
    return shape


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
