"""Runs the function in `sink.py` behind the interface `sink`. componentize-py starts from here."""

from typing import Any

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.sink import Batch
from wit_world.imports import sink_host

from headrace._host import configured, explain, flush, load, unpack, valid
from headrace.sink import Failure

MAX_U32 = (1 << 32) - 1

plugin = load("sink", "write")


class Sink(exports.Sink):
    # An object of this class may be made for each call.
    config: tuple[Any, ...] = ()

    def configure(self, config: str) -> None:
        Sink.config = configured(plugin, config)

    def write(self, input: Batch) -> None:
        try:
            records = list(unpack(input.topics, input.shapes, input.offsets, input.timestamps, input.data))
            # The body of a generator or of an async function would not have run.
            if plugin.write(records, *self.config) is not None:
                raise TypeError("write must return nothing, and so cannot be async or a generator")
        except Failure as failure:
            wait = min(max(int(failure.retry_after * 1000), 0), MAX_U32)
            told = sink_host.Failure(sink_host.Blame[failure.blame], valid(str(failure)), failure.index, wait)
            raise Err(told) from None
        except (Exception, SystemExit) as error:
            raise Err(sink_host.Failure(sink_host.Blame.OPERATOR, explain(plugin, error), None, 0)) from None
        finally:
            flush()
