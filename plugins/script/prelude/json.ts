/** The SDK's functions for JSON, on the engine's own reader and writer. */

import { decoder } from "../../sdk/js/headers.ts";
import { Decimal } from "../../sdk/js/json.ts";
import type { Raw } from "../../sdk/js/raw.ts";
import { native } from "./native.ts";

const check = JSON.parse;

export function parseJson(given: unknown): unknown {
  const text = String(given);
  check(text);
  return native.readJson(text);
}

export function stringifyJson(value: unknown): string {
  return native.writeJson(value);
}

export function readRaw({ format, data }: Raw): unknown {
  if (format === "bytes") return data.slice();
  return format === "text" ? decoder.decode(data) : parseJson(decoder.decode(data));
}

/** Unlike a browser's, it leaves a Decimal one. */
export function structuredClone(original: unknown): unknown {
  const clones = new Map<object, object>();
  function clone(value: unknown): unknown {
    if (typeof value === "function" || typeof value === "symbol") throw new TypeError(`cannot clone a ${typeof value}`);
    if (typeof value !== "object" || value === null || value instanceof Decimal) return value;
    if (value instanceof Date) return new Date(value);
    if (value instanceof RegExp) return new RegExp(value);
    if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) return (value as Uint8Array).slice(0);
    if (value instanceof Map) return new Map(clone([...value]) as [unknown, unknown][]);
    if (value instanceof Set) return new Set(clone([...value]) as unknown[]);
    const known = clones.get(value);
    if (known) return known;
    const copy = (Array.isArray(value) ? [...value] : { ...value }) as Record<string, unknown>;
    clones.set(value, copy);
    for (const name of Object.keys(copy)) copy[name] = clone(copy[name]);
    return copy;
  }
  return clone(original);
}
