/** The record that a transform takes and returns. */

import { Column, JSON_FORMAT } from "./column.ts";
import { cutField, getField, putField } from "./fields.ts";
import { decoder, encoder, isBytes, RecordHeaders } from "./headers.ts";
import { Decimal, parseJson, stringifyJson } from "./json.ts";
import { BAD_NAME, type Fields, isPlainObject, NO_OBJECT, setOwn, TOMBSTONE } from "./object.ts";
import { Raw } from "./raw.ts";

/** A JSON object whose fields were changed in its text, which is known to be valid. */
export class JsonText {
  declare readonly text: string;

  constructor(text: string) {
    this.text = text;
  }
}

function read(held: unknown): unknown {
  if (held instanceof JsonText) return parseJson(held.text);
  if (!(held instanceof Raw)) return held;
  if (held.format === "bytes") return held.data.slice();
  return held.format === "text" ? decoder.decode(held.data) : parseJson(decoder.decode(held.data));
}

/** The text of bytes that nobody has checked, if they are JSON. */
function checked({ data }: Raw): string {
  try {
    const text = decoder.decode(data);
    JSON.parse(text);
    return text;
  } catch {
    throw new TypeError(NO_OBJECT);
  }
}

/** What may be changed in place is held itself from then on. */
function isMutable(value: unknown): boolean {
  return typeof value === "object" && value !== null && !(value instanceof Decimal);
}

export interface Changes<Value> {
  topic?: string;
  timestamp?: number | null;
  key?: unknown;
  value?: Value;
}

/**
 * One record.
 *
 * `key` and `value` read as their format says: parsed JSON, a string or bytes, or null. Change one in place, or assign
 * to it: a string becomes text, bytes stay bytes, null is null, a {@link Raw} is taken as it is, and all else is JSON.
 *
 * `field`, `setField` and `removeField` reach one top-level field of the value, and parse no other. They throw a
 * `TypeError` unless the record is a tombstone or its value is a JSON object, which may also be held as text or bytes.
 */
// biome-ignore lint/suspicious/noExplicitAny: a record's contents are whatever its author says they are
export class KafkaRecord<Value = any, Key = any> {
  /** Changing it sends the record to another topic or table. */
  topic = "";
  /** Where the source record was read. A change has no effect. */
  partition = 0;
  /** Where the source record was read. A change has no effect. */
  offset = 0;
  /** Milliseconds since 1970. */
  timestamp: number | null = null;
  readonly headers: RecordHeaders;
  /** @internal */
  heldKey: unknown;
  /** @internal */
  heldValue: unknown;
  /** @internal Where its numbers are in a {@link Column} that it holds. */
  batchRow = -1;
  /** @internal Where its data starts there. */
  batchStart = 0;

  constructor(key: unknown = null, value: unknown = null, headers = new RecordHeaders()) {
    this.heldKey = key;
    this.heldValue = value;
    this.headers = headers;
  }

  get key(): Key {
    const held = this.heldKey;
    const key = held instanceof Column ? held.read(this.batchRow, this.batchStart) : read(held);
    if (typeof key === "object" && isMutable(key)) this.heldKey = key;
    return key as Key;
  }

  set key(key: unknown) {
    this.heldKey = key;
  }

  get value(): Value {
    const held = this.heldValue;
    const value = held instanceof Column ? held.read(this.batchRow, this.batchStart) : read(held);
    if (value !== held && isMutable(value)) this.heldValue = value;
    return value as Value;
  }

  set value(value: unknown) {
    this.heldValue = value;
  }

  get rawKey(): Raw | null {
    return this.heldAsRaw(this.heldKey);
  }

  /** The value's bytes, or null in a tombstone. */
  get rawValue(): Raw | null {
    return this.heldAsRaw(this.heldValue);
  }

  /**
   * A field of the value, or undefined if there is none, as in a tombstone. If a name repeats, the last counts.
   *
   * An object or an array is a copy. To change what is in it, give it back to `setField`.
   */
  // biome-ignore lint/suspicious/noExplicitAny: like JSON.parse, so that the caller can state the type
  field(name: string): any {
    const object = this.heldObject(name);
    if (typeof object === "string") {
      const json = getField(object, name);
      if (json === undefined) return undefined;
      return json[0] === '"' ? JSON.parse(json) : parseJson(json);
    }
    const value = object !== null && Object.hasOwn(object, name) ? object[name] : undefined;
    return isMutable(value) ? parseJson(stringifyJson(value)) : value;
  }

  /** Gives every field of this name the JSON of `value`, or else adds one at the end. A tombstone throws. */
  setField(name: string, value: unknown): void {
    const object = this.heldObject(name);
    if (object === null) throw new TypeError(TOMBSTONE);
    const json = stringifyJson(value);
    if (typeof object === "string") this.heldValue = new JsonText(putField(object, name, json));
    else setOwn(object, name, value instanceof Decimal ? value : parseJson(json));
  }

  /** Removes every field of this name. It does nothing to a tombstone, or if there is no such field. */
  removeField(name: string): void {
    const object = this.heldObject(name);
    if (typeof object === "string") {
      const text = cutField(object, name);
      if (text.length !== object.length) this.heldValue = new JsonText(text);
    } else if (object !== null) {
      delete object[name];
    }
  }

  /** @internal The value as an object if it is parsed, and else as the text of one. It is null in a tombstone. */
  heldObject(name: string): Fields | string | null {
    if (typeof name !== "string") throw new TypeError(BAD_NAME);
    const held = this.heldValue;
    let text: string;
    if (held instanceof Column && held.format(this.batchRow) === JSON_FORMAT) {
      text = held.read(this.batchRow, this.batchStart, true) as string;
    } else if (held instanceof JsonText) {
      return held.text;
    } else if (isPlainObject(held)) {
      return held;
    } else {
      const raw = this.heldAsRaw(held);
      if (raw === null) return null;
      text = checked(raw);
    }
    if (text[0] !== "{" && text.trimStart()[0] !== "{") throw new TypeError(NO_OBJECT);
    return text;
  }

  /** @internal */
  heldAsRaw(held: unknown): Raw | null {
    if (held === null || held instanceof Raw) return held;
    if (held instanceof Column) return held.raw(this.batchRow, this.batchStart);
    if (isBytes(held)) return new Raw("bytes", held);
    if (typeof held === "string") return new Raw("text", encoder.encode(held));
    return new Raw("json", encoder.encode(held instanceof JsonText ? held.text : stringifyJson(held)));
  }

  /** @internal */
  heldAsCopy(held: unknown): unknown {
    if (held instanceof Column || held instanceof JsonText) return held;
    return isBytes(held) ? held.slice() : this.heldAsRaw(held);
  }

  /**
   * Another record, as in `record.copy({ topic: "items", value: item })`. The parts that are left out are cloned. A key or
   * value that is given is not.
   */
  copy<Other = Value>(changes: Changes<Other> = {}): KafkaRecord<Other, Key> {
    const copy = new KafkaRecord<Other, Key>(null, null, new RecordHeaders(this.headers.packed));
    copy.batchRow = this.batchRow;
    copy.batchStart = this.batchStart;
    copy.heldKey = "key" in changes ? changes.key : this.heldAsCopy(this.heldKey);
    copy.heldValue = "value" in changes ? changes.value : this.heldAsCopy(this.heldValue);
    copy.topic = changes.topic ?? this.topic;
    copy.partition = this.partition;
    copy.offset = this.offset;
    copy.timestamp = changes.timestamp === undefined ? this.timestamp : changes.timestamp;
    return copy;
  }
}
