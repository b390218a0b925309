/** Packs what a transform makes of a batch. */

import { type Batch, NO_TIMESTAMP } from "./batch.ts";
import { FORMATS, JSON_FORMAT } from "./column.ts";
import { encoder, RecordHeaders } from "./headers.ts";
import { JsonText, KafkaRecord } from "./record.ts";

export interface Results {
  shapes: Int32Array;
  timestamps: BigInt64Array;
  data: Uint8Array;
}

const UNCHANGED = -1;
/** Longer text is not worth the spare room that encoding it in place needs. */
const MAX_SHORT_TEXT = 1 << 16;
const EMIT = 0;
export const DROP = 1;
export const REJECT = 2;

/** The shapes of results that each keep the record of the same index. It grows to the largest batch. */
let keepAll = new Int32Array();

function keeping(count: number): Int32Array {
  if (keepAll.length < 8 * count) {
    keepAll = new Int32Array(8 * count);
    const shape = new Int32Array([0, EMIT, UNCHANGED, UNCHANGED, 0, UNCHANGED, 0, UNCHANGED]);
    for (; shape[0] < count; shape[0]++) keepAll.set(shape, 8 * shape[0]);
  }
  return keepAll.slice(0, 8 * count);
}

/**
 * The results so far. It begins with one for each record that keeps it, so that this needs no more work until a record
 * is split.
 */
export class Output {
  readonly batch: Batch;
  shapes: Int32Array;
  timestamps: BigInt64Array;
  data = new Uint8Array(1024);
  count = 0;
  size = 0;
  /** The results from here on are still as they began. */
  untouched = 0;

  constructor(batch: Batch) {
    this.batch = batch;
    this.shapes = keeping(batch.packed.timestamps.length);
    this.timestamps = batch.packed.timestamps.slice();
  }

  /** Adds a result that keeps this record, and gives where its shape is. */
  keep(index: number): number {
    const result = this.count++;
    if (result !== index || result < this.untouched) this.reset(result, index);
    return 8 * result;
  }

  reset(result: number, index: number): void {
    if (result === this.timestamps.length) {
      const { shapes, timestamps } = this;
      this.shapes = new Int32Array(2 * shapes.length);
      this.shapes.set(shapes);
      this.timestamps = new BigInt64Array(2 * timestamps.length);
      this.timestamps.set(timestamps);
    }
    const { shapes } = this;
    const at = 8 * result;
    shapes[at] = index;
    shapes[at + 1] = EMIT;
    shapes[at + 2] = shapes[at + 3] = shapes[at + 5] = shapes[at + 7] = UNCHANGED;
    shapes[at + 4] = shapes[at + 6] = 0;
    this.timestamps[result] = this.batch.packed.timestamps[index];
  }

  /** Takes back the results and the data after these. */
  truncate(count: number, size: number): void {
    this.untouched = Math.max(this.untouched, this.count);
    this.count = count;
    this.size = size;
  }

  /** `topic`, `timestamp` and `packedHeaders` are those that the record of this index came with. */
  emit(index: number, topic: string, timestamp: number | null, packedHeaders: Uint8Array, result: unknown): void {
    if (!(result instanceof KafkaRecord)) {
      const what =
        result instanceof Promise ? "a promise, and cannot be async" : result === null ? null : typeof result;
      throw new TypeError(`transform gave ${what}; return the record to keep it, or [] to drop it`);
    }
    const { batch } = this;
    const isSameRow = result.batchRow === 7 * index;
    const at = this.keep(index);
    if (result.topic !== topic) {
      if (typeof result.topic !== "string") throw new TypeError("a topic is a string");
      this.shapes[at + 2] = this.addText(result.topic);
    }
    if (result.timestamp !== timestamp) {
      if (result.timestamp !== null && !Number.isSafeInteger(result.timestamp)) {
        throw new TypeError("a timestamp is a whole number of milliseconds since 1970, or null");
      }
      this.timestamps[at / 8] = BigInt(result.timestamp ?? NO_TIMESTAMP);
    }
    if (!isSameRow || result.heldKey !== batch.keys) this.datum(at + 3, result, result.heldKey);
    if (!isSameRow || result.heldValue !== batch.values) this.datum(at + 5, result, result.heldValue);
    const { headers } = result;
    if (!(headers instanceof RecordHeaders)) throw new TypeError("headers were replaced; use record.headers.set");
    if (headers.packed !== packedHeaders) this.shapes[at + 7] = this.add(headers.packed);
  }

  emitNothing(index: number, action: number, reason: string): void {
    const at = this.keep(index);
    this.shapes[at + 1] = action;
    this.shapes[at + 2] = reason === "" ? 0 : this.addText(reason);
  }

  /** Sets the format and length of a key or value, whose place in the shapes is `at`. */
  datum(at: number, record: KafkaRecord, held: unknown): void {
    if (held instanceof JsonText) {
      this.shapes[at] = JSON_FORMAT;
      this.shapes[at + 1] = this.addText(held.text);
      return;
    }
    const raw = record.heldAsRaw(held);
    this.shapes[at] = raw === null ? 0 : FORMATS.indexOf(raw.format);
    this.shapes[at + 1] = raw === null ? 0 : this.add(raw.data);
  }

  addText(text: string): number {
    if (text.length > MAX_SHORT_TEXT) return this.add(encoder.encode(text));
    const { size } = this;
    // A unit of UTF-16 is at most three bytes.
    if (size + 3 * text.length > this.data.length) this.grow(3 * text.length);
    const { written } = encoder.encodeInto(text, this.data.subarray(size));
    this.size = size + written;
    return written;
  }

  add(chunk: Uint8Array): number {
    if (this.size + chunk.length > this.data.length) this.grow(chunk.length);
    this.data.set(chunk, this.size);
    this.size += chunk.length;
    return chunk.length;
  }

  grow(needed: number): void {
    const data = new Uint8Array(Math.max(this.size + needed, 2 * this.data.length));
    data.set(this.data);
    this.data = data;
  }

  finish(): Results {
    return {
      shapes: this.shapes.slice(0, 8 * this.count),
      timestamps: this.timestamps.slice(0, this.count),
      data: this.data.slice(0, this.size),
    };
  }
}
