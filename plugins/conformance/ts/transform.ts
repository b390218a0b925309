/** Does what a record's key says, as cases.yaml and fields.yaml expect. */

import { count, type KafkaRecord, log, parseJson, stringifyJson } from "headrace";

interface Config {
  label: string;
}

export function configure({ label }: Partial<Config>): Config {
  if (typeof label !== "string") throw new TypeError("label must be a string");
  return { label };
}

export function transform(record: KafkaRecord, config: Config): KafkaRecord | Iterable<KafkaRecord> | undefined {
  switch (record.key) {
    case "edit":
      record.setField("label", config.label);
      break;
    case "rewrite":
      record.value.label = config.label;
      break;
    case "fields":
      return followSteps(record);
    case "drop":
      return [];
    case "split":
      return record.value.map((value: unknown) => record.copy({ value }));
    case "route":
      record.topic += "-routed";
      break;
    case "reject":
      throw new Error("told to reject");
    case "panic":
      return panicHalfway(record);
    case "describe":
      record.value = describe(record);
      break;
    case "stamp":
      record.key = `stamped by ${record.headers.get("set")}`;
      record.timestamp = (record.timestamp ?? 0) + 1;
      record.headers.set("set", "new");
      record.headers.append("kept", null);
      record.headers.delete("gone");
      break;
    case "clear":
      return record.copy({ key: null, value: null, timestamp: null });
    case "reverse":
      record.value = record.rawValue?.data.reverse();
      break;
    case "speak":
      log("error", "logged this");
      console.log("printed this");
      count("spoken", 2);
      break;
    case "forget":
      return;
  }
  return record;
}

/** Does what the header `steps` lists. The key becomes a list of what each `get` found. */
function followSteps(first: KafkaRecord): KafkaRecord {
  let record = first;
  const found: unknown[][] = [];
  for (const { do: action, name, value } of parseJson(record.headers.get("steps") ?? "")) {
    switch (action) {
      case "get":
        found.push([record.field(name)].filter((field) => field !== undefined));
        break;
      case "set":
        record.setField(name, value);
        break;
      case "remove":
        record.removeField(name);
        break;
      case "assign":
        Object.defineProperty(record.value, name, { value, configurable: true, enumerable: true, writable: true });
        break;
      case "copy": {
        const original = record;
        record = record.copy();
        original.setField(name, "must not land");
        break;
      }
      case "text":
        record.value = record.rawValue && new TextDecoder().decode(record.rawValue.data);
        break;
      case "bytes":
        record.value = record.rawValue?.data ?? null;
        break;
      case "raw":
        record.value = record.rawValue;
        break;
    }
  }
  record.key = stringifyJson(found);
  return record;
}

function* panicHalfway(record: KafkaRecord): Generator<KafkaRecord> {
  yield record.copy({ value: "must not land" });
  throw "told to panic";
}

function describe({ topic, partition, offset, timestamp, rawValue, headers }: KafkaRecord): string {
  const value = rawValue ? `${rawValue.format}:${rawValue.data.length}` : "null";
  const sizes = [...headers].map(([name, data]) => `${name}:${data?.length ?? null}`);
  return [topic, partition, offset, timestamp ?? "none", value, ...sizes].join(" ");
}
