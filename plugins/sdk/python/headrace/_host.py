"""What the entry points of a transform and of a sink have in common."""

# A plugin has only the modules that were imported when it was built. `datetime.strptime` imports this one late.
import _strptime  # type: ignore[import-not-found]  # noqa: F401
import importlib
import random
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from componentize_py_types import Err

from . import Record, log, parse_json
from ._imports import advice, write_warnings

NO_TIMESTAMP = -(1 << 63)


def load(module: str, function: str) -> ModuleType:
    plugin = importlib.import_module(module)
    if not callable(getattr(plugin, function, None)):
        raise TypeError(f"{module}.py must define a function named {function}")
    write_warnings(plugin)
    return plugin


def valid(text: str) -> str:
    """The host ends an instance that hands it half a surrogate pair."""
    return text.encode(errors="backslashreplace").decode()


def explain(plugin: ModuleType, error: BaseException) -> str:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is vars(plugin)]
    place = f" ({plugin.__name__}.py:{lines[-1]})" if lines else ""
    return valid(f"{type(error).__name__}: {error}{place}{advice(error)}")


def flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def configured(plugin: ModuleType, config: str) -> tuple[Any, ...]:
    """Return the further arguments of the plugin's function."""
    # Every instance starts from the same snapshot, with the same seed.
    random.seed()
    settings = parse_json(config)
    try:
        if hasattr(plugin, "configure"):
            return (plugin.configure(settings),)
        if settings != {}:
            log("warn", "its config is not used, since it defines no function named configure")
    except (Exception, SystemExit) as error:
        raise Err(explain(plugin, error)) from None
    finally:
        flush()
    return ()


def unpack(
    topics: list[str], shapes: Iterable[int], offsets: Iterable[int], timestamps: Iterable[int], data: bytes
) -> Iterator[Record]:
    end, new = 0, object.__new__
    rows = zip(*[iter(shapes)] * 7, offsets, timestamps, strict=True)
    for topic, partition, key_format, key_size, value_format, value_size, headers_size, offset, time in rows:
        # Filling the slots here saves a call for each record.
        record = new(Record)
        middle = end + key_size
        record._key = data[end:middle] if key_format else None
        end = middle + value_size
        record._value = data[middle:end] if value_format else None
        record._key_form = key_format
        record._value_form = value_format
        record._headers = data[end : (end := end + headers_size)] if headers_size else b""
        record.topic = topics[topic]
        record.partition = partition
        record.offset = offset
        record.timestamp = None if time == NO_TIMESTAMP else time
        yield record
