/** The keys and values of a batch, which stay in the host's lists and cost nothing unless they are read. */

import { decoder } from "./headers.ts";
import { parseJson } from "./json.ts";
import { type Format, Raw } from "./raw.ts";

/** By their numbers in the contract. */
export const FORMATS: (Format | null)[] = [null, "bytes", "text", "json"];
const TEXT = 2;
export const JSON_FORMAT = 3;

/** Where the length of each is among a record's seven numbers. The format of a key or value is before it. */
export const KEY = 3;
export const VALUE = 5;

const lenient = new TextDecoder("utf-8", { ignoreBOM: true });

/** A larger batch is one record, whose parts are better decoded only if they are read. */
const MAX_DECODED_BYTES = 1 << 20;

/** A longer slice of a string shares its memory, so a plugin that kept the slice would keep the whole batch. */
const MAX_COPIED_SLICE = 11;

/** A batch's data. */
export class Data {
  readonly bytes: Uint8Array;
  /** All of it as text, which saves a call of the decoder for each record. It is empty unless each byte is a character. */
  decoded: string | null = null;

  constructor(bytes: Uint8Array) {
    this.bytes = bytes;
  }

  decodeAll(): string {
    // A byte that is no UTF-8 may become one U+FFFD, but only outside the parts that are read as text.
    const all = this.bytes.length > MAX_DECODED_BYTES ? "" : lenient.decode(this.bytes);
    this.decoded = all.length === this.bytes.length ? all : "";
    return this.decoded;
  }
}

/** The key or the value of every record. A method takes where the record's numbers are in `shapes`, and where its data starts. */
export class Column {
  readonly shapes: Int32Array;
  readonly data: Data;
  readonly part: number;

  constructor(shapes: Int32Array, data: Data, part: number) {
    this.shapes = shapes;
    this.data = data;
    this.part = part;
  }

  format(row: number): number {
    return this.shapes[row + this.part - 1];
  }

  bytes(row: number, first: number): Uint8Array {
    const { shapes, part } = this;
    const start = part === KEY ? first : first + shapes[row + KEY];
    return this.data.bytes.slice(start, start + shapes[row + part]);
  }

  raw(row: number, first: number): Raw | null {
    const format = FORMATS[this.format(row)];
    return format && new Raw(format, this.bytes(row, first));
  }

  /** What a key or value means. With `wantsText`, JSON is not parsed. */
  read(row: number, first: number, wantsText?: boolean): unknown {
    const { shapes, part, data } = this;
    const format = shapes[row + part - 1];
    if (format < TEXT) return format === 0 ? null : this.bytes(row, first);
    const start = part === KEY ? first : first + shapes[row + KEY];
    const end = start + shapes[row + part];
    const all = format === TEXT && end - start > MAX_COPIED_SLICE ? "" : (data.decoded ?? data.decodeAll());
    const text = all === "" ? decoder.decode(data.bytes.subarray(start, end)) : all.substring(start, end);
    return format === TEXT || wantsText ? text : parseJson(text);
  }
}
