/** Runs a function behind the interface `batch-transform` or `sink`. Only the generated entry point uses this. */

import { Batch, type Packed } from "./batch.ts";
import { connect, type Host, log } from "./host.ts";
import { forgetSpellings, hasSpellings, parseJson } from "./json.ts";
import type { KafkaRecord } from "./record.ts";
import { DROP, Output, REJECT, type Results } from "./results.ts";
import { connectSender, Failure, NeedsOperator, type Sender } from "./sink.ts";

interface Plugin {
  configure?(settings: unknown): unknown;
  transform?(record: KafkaRecord, config: unknown): unknown;
  write?(records: KafkaRecord[], config: unknown): unknown;
}

export function serve(plugin: Plugin, host: Host): { configure(json: string): void; apply(packed: Packed): Results } {
  const { transform } = plugin;
  if (typeof transform !== "function") throw new TypeError("the plugin must export a function named transform");
  let config: unknown;

  return {
    configure(json) {
      config = configured(plugin, host, json);
    },

    apply(packed) {
      const batch = new Batch(packed);
      const { keys, values } = batch;
      const output = new Output(batch);
      const NextRecord = batch.records();
      for (let index = 0, end = packed.offsets.length; index < end; index++) {
        const record = new NextRecord();
        const { topic, timestamp } = record;
        const headers = record.headers.packed;
        const { count, size } = output;
        try {
          if (hasSpellings) forgetSpellings();
          const outcome = transform(record, config);
          // Most often it is the same record, in which at most the value has changed.
          if (
            outcome === record &&
            record.topic === topic &&
            record.timestamp === timestamp &&
            record.heldKey === keys &&
            record.batchRow === 7 * index &&
            record.headers?.packed === headers
          ) {
            const at = output.keep(index);
            if (record.heldValue !== values) output.datum(at + 5, record, record.heldValue);
            continue;
          }
          // Nothing is no way to drop a record, since a forgotten `return` would then lose them all in silence.
          if (typeof outcome !== "object" || outcome === null || !(Symbol.iterator in outcome))
            output.emit(index, topic, timestamp, headers, outcome);
          else for (const result of outcome as Iterable<unknown>) output.emit(index, topic, timestamp, headers, result);
          if (output.count === count) output.emitNothing(index, DROP, "");
        } catch (error) {
          output.truncate(count, size);
          output.emitNothing(index, REJECT, String(error));
        }
      }
      return output.finish();
    },
  };
}

export function serveSink(
  plugin: Plugin,
  host: Host,
  send: Sender,
): { configure(json: string): void; write(packed: Packed): Promise<void> } {
  const { write } = plugin;
  if (typeof write !== "function") throw new TypeError("the plugin must export a function named write");
  let config: unknown;
  return {
    configure(json) {
      connectSender(send);
      config = configured(plugin, host, json);
    },

    async write(packed) {
      const NextRecord = new Batch(packed).records();
      const records = Array.from({ length: packed.offsets.length }, () => new NextRecord());
      try {
        forgetSpellings();
        await write(records, config);
      } catch (error) {
        const { blame, message, index, retryAfterMs } = error instanceof Failure ? error : new NeedsOperator(error);
        // The bindings take a thrown object that is no Error as the function's error.
        throw { blame, message, index, retryAfterMs };
      }
    },
  };
}

function configured({ configure }: Plugin, host: Host, json: string): unknown {
  connect(host);
  try {
    if (!configure && json !== "{}")
      log("warn", "its config is not used, since it exports no function named configure");
    return configure?.(parseJson(json));
  } catch (error) {
    // The bindings take a thrown string as the function's error.
    throw String(error);
  }
}
