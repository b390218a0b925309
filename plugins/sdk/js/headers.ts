/** A record's headers, which stay packed until they are read. */

export const encoder = new TextEncoder();
export const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Not `instanceof`, since arrays that the host or the engine made have another prototype. */
export function isBytes(value: unknown): value is Uint8Array {
  return ArrayBuffer.isView(value) && (value as Uint8Array)[Symbol.toStringTag] === "Uint8Array";
}

type Header = [name: string, value: Uint8Array | null];

function pack(headers: Header[]): Uint8Array {
  const parts = headers.flatMap(([name, value]) => [encoder.encode(name), value]);
  const packed = new Uint8Array(parts.reduce((size, part) => size + 4 + (part?.length ?? 0), 0));
  const view = new DataView(packed.buffer);
  let at = 0;
  for (const part of parts) {
    view.setInt32(at, part?.length ?? -1, true);
    if (part) packed.set(part, at + 4);
    at += 4 + (part?.length ?? 0);
  }
  return packed;
}

function bytes(value: string | Uint8Array | null): Uint8Array | null {
  if (value === null || isBytes(value)) return value;
  if (typeof value !== "string")
    throw new TypeError(`a header's value is a string, bytes or null, not ${typeof value}`);
  return encoder.encode(value);
}

/** Names and values in their order. A name may repeat, and a value may be null. */
export class RecordHeaders {
  /** @internal */
  declare packed: Uint8Array;

  constructor(packed: Uint8Array = new Uint8Array()) {
    this.packed = packed;
  }

  entries(): Header[] {
    const { packed } = this;
    const view = new DataView(packed.buffer, packed.byteOffset, packed.length);
    const headers: Header[] = [];
    for (let at = 0; at < packed.length; ) {
      const nameEnd = at + 4 + view.getInt32(at, true);
      const name = decoder.decode(packed.subarray(at + 4, nameEnd));
      const length = view.getInt32(nameEnd, true);
      at = nameEnd + 4 + Math.max(length, 0);
      headers.push([name, length < 0 ? null : packed.slice(nameEnd + 4, at)]);
    }
    return headers;
  }

  [Symbol.iterator](): Iterator<Header> {
    return this.entries().values();
  }

  /** The text of the last header with this name. */
  get(name: string): string | null {
    const value = this.getBytes(name);
    return value && decoder.decode(value);
  }

  getBytes(name: string): Uint8Array | null {
    return this.entries().findLast(([other]) => other === name)?.[1] ?? null;
  }

  has(name: string): boolean {
    return this.entries().some(([other]) => other === name);
  }

  /** Replaces all headers with this name by one. */
  set(name: string, value: string | Uint8Array | null): void {
    this.packed = pack([...this.entries().filter(([other]) => other !== name), [name, bytes(value)]]);
  }

  append(name: string, value: string | Uint8Array | null): void {
    this.packed = pack([...this.entries(), [name, bytes(value)]]);
  }

  delete(name: string): void {
    this.packed = pack(this.entries().filter(([other]) => other !== name));
  }
}
