/** A key or a value that is not parsed. */

export type Format = "bytes" | "text" | "json";

/** A key or a value as bytes, and how they are to be read. */
export class Raw {
  readonly format: Format;
  readonly data: Uint8Array;

  constructor(format: Format, data: Uint8Array) {
    this.format = format;
    this.data = data;
  }
}
