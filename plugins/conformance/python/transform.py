"""Does what a record's key says, as cases.yaml and fields.yaml expect."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from headrace import Record, count, dump_json, log, parse_json


@dataclass
class Config:
    label: str


def configure(settings: dict[str, Any]) -> Config:
    return Config(**settings)


def transform(record: Record, config: Config) -> Record | list[Record] | Iterator[Record]:
    match record.key:
        case "edit":
            record.set_field("label", config.label)
        case "rewrite":
            record.value["label"] = config.label
        case "fields":
            return follow_steps(record)
        case "drop":
            return []
        case "split":
            return [record.copy(value=item) for item in record.value]
        case "route":
            record.topic += "-routed"
        case "reject":
            raise ValueError("told to reject")
        case "panic":
            return panic_halfway(record)
        case "describe":
            record.value = describe(record)
        case "stamp":
            record.key = f"stamped by {record.headers['set']}"
            record.timestamp = (record.timestamp or 0) + 1
            record.headers["set"] = "new"
            record.headers.append("kept", None)
            del record.headers["gone"]
        case "clear":
            record.key = record.value = record.timestamp = None
        case "reverse":
            record.value = record.raw_value and record.raw_value.data[::-1]
        case "speak":
            log("error", "logged this")
            print("printed this")
            count("spoken", 2)
        case "forget":
            return None  # type: ignore[return-value]
    return record


def follow_steps(record: Record) -> Record:
    """Do what the header `steps` lists. The key becomes a list of what each `get` found."""
    found, missing = [], object()
    for step in parse_json(record.headers["steps"] or ""):
        match step["do"]:
            case "get":
                value = record.field(step["name"], missing)
                found.append([] if value is missing else [value])
            case "set":
                record.set_field(step["name"], step["value"])
            case "remove":
                record.remove_field(step["name"])
            case "assign":
                record.value[step["name"]] = step["value"]
            case "copy":
                original, record = record, record.copy()
                original.set_field(step["name"], "must not land")
            case "text":
                record.value = record.raw_value and record.raw_value.data.decode()
            case "bytes":
                record.value = record.raw_value and record.raw_value.data
            case "raw":
                record.value = record.raw_value
    record.key = dump_json(found).decode()
    return record


def panic_halfway(record: Record) -> Iterator[Record]:
    yield record.copy(value="must not land")
    raise SystemExit("told to panic")


def describe(record: Record) -> str:
    raw, timestamp = record.raw_value, "none" if record.timestamp is None else record.timestamp
    value = f"{raw.format}:{len(raw.data)}" if raw else "null"
    headers = "".join(f" {name}:{'null' if data is None else len(data)}" for name, data in record.headers)
    return f"{record.topic} {record.partition} {record.offset} {timestamp} {value}{headers}"
