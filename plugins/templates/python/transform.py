from headrace import Record


def transform(record: Record) -> Record | list[Record]:
    """Return the record to keep it, [] to drop it, or several to split it. An exception rejects it.

    `record.field`, `set_field` and `remove_field` reach one field, and are the quickest.
    `record.value` is the parsed JSON, or None in a tombstone. Change it in place, or assign to it.
    """
    record.headers["processed-by"] = "my-plugin"
    return record
