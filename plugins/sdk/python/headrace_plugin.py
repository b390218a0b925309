"""Runs the function in `transform.py` behind the interface of adapter/bytes.wit. componentize-py starts from here."""

from array import array
from typing import Any

from wit_world import exports

from headrace._host import configured, explain, flush, load, unpack
from headrace._results import DROP, REJECT, Results

plugin = load("transform", "transform")


class BatchBytes(exports.BatchBytes):
    # An object of this class may be made for each call.
    config: tuple[Any, ...] = ()

    def configure(self, config: str) -> None:
        BatchBytes.config = configured(plugin, config)

    def apply(
        self, topics: list[str], shapes: bytes, offsets: bytes, timestamps: bytes, data: bytes
    ) -> tuple[bytes, bytes, bytes]:
        results = Results(timestamps)
        transform, takes_config, config = plugin.transform, bool(self.config), self.config and self.config[0]
        records = unpack(topics, array("i", shapes), array("q", offsets), array("q", timestamps), data)
        for index, record in enumerate(records):
            topic, time, headers = record.topic, record.timestamp, record._headers
            key, key_form = record._key, record._key_form
            value, value_form = record._value, record._value_form
            try:
                outcome = transform(record, config) if takes_config else transform(record)
                # Most often it is the same record, in which at most the value has changed.
                if (
                    outcome is record
                    and record._key is key
                    and record._key_form == key_form
                    and record.topic is topic
                    and record.timestamp is time
                    and record._headers is headers
                ):
                    if record._value is not value or record._value_form != value_form:
                        results.change_value(index, record, (value_form, value))
                elif not results.replace(index, outcome, (topic, (key_form, key), (value_form, value), headers)):
                    results.emit_nothing(index, DROP, b"")
            except (Exception, SystemExit) as error:
                results.emit_nothing(index, REJECT, explain(plugin, error).encode())
        flush()
        return results.finish()
