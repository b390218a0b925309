/** JSON in which a number that is left alone is written as it was read. */

/** The parts of JSON that give access to a number's text, which TypeScript's library does not yet declare. */
const exact = JSON as unknown as {
  parse(text: string, revive: (this: object, key: string, value: unknown, at: { source: string }) => unknown): unknown;
  rawJSON(text: string): unknown;
};

/** A number with more digits than a `number` holds. Arithmetic on it rounds it to one. */
export class Decimal {
  readonly text: string;

  constructor(text: string) {
    if (!/^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/.test(text)) throw new SyntaxError("a Decimal takes a JSON number");
    this.text = text;
  }

  valueOf(): number {
    return Number(this.text);
  }

  toString(): string {
    return this.text;
  }

  toJSON(): unknown {
    return exact.rawJSON(this.text);
  }
}

// So that a plugin's own `JSON.stringify` takes what `parseJson` gives.
Object.defineProperty(BigInt.prototype, "toJSON", {
  value(this: bigint) {
    return exact.rawJSON(this.toString());
  },
  configurable: true,
  writable: true,
});

/** Any number that a `number` would not print back, such as 1.50, 1e3, -0 or 0.0000001, and a few that it would. */
const SUSPECT = /\s*(?=[-\d])(?:-0\b|-?(?:\d{16}|0\.0{6}|\d+\.\d*0\b|\d+(?:\.\d+)?[eE]|[\d.]{17}))/.source;
// One pattern for both places would be slower.
const SUSPECT_ALONE = /* @__PURE__ */ new RegExp(`^${SUSPECT}`);
const SUSPECT_WITHIN = /* @__PURE__ */ new RegExp(`[:,[]${SUSPECT}`);

/** For each object or array, the numbers in it that are exact as a `number` and are merely spelled otherwise. */
const spellings = new WeakMap<object, Map<string, string>>();
/** Writing is quicker with no spellings to look for. */
export let hasSpellings = false;

/** Spellings are remembered for one record. */
export function forgetSpellings(): void {
  hasSpellings = false;
}

function digits(number: string): string {
  return number.replace(/[eE].*|\D/g, "").replace(/^0+|0+$/g, "");
}

function revive(this: object, key: string, value: unknown, { source }: { source: string }): unknown {
  if (typeof value !== "number") return value;
  const printed = String(value);
  if (!Number.isSafeInteger(value) && /^-?\d+$/.test(source)) return BigInt(source);
  if (printed === source) return value;
  if (digits(printed) !== digits(source)) return new Decimal(source);
  spellings.set(this, (spellings.get(this) ?? new Map()).set(key, source));
  hasSpellings = true;
  return value;
}

function respell(this: object, key: string, value: unknown): unknown {
  const spelling = typeof value === "number" ? spellings.get(this)?.get(key) : undefined;
  return spelling !== undefined && Number(spelling) === value ? exact.rawJSON(spelling) : value;
}

/** Reads JSON. A number that a `number` cannot hold is a `bigint` if it is an integer, and else a {@link Decimal}. */
// biome-ignore lint/suspicious/noExplicitAny: like JSON.parse, so that the caller can state the type
export function parseJson(text: string): any {
  return SUSPECT_WITHIN.test(text) || SUSPECT_ALONE.test(text) ? exact.parse(text, revive) : JSON.parse(text);
}

/** Writes JSON. A number that is still where {@link parseJson} put it keeps its spelling, as in 19.90. */
export function stringifyJson(value: unknown): string {
  const text = hasSpellings ? JSON.stringify(value, respell) : JSON.stringify(value);
  if (text === undefined) throw new TypeError(`JSON has no ${typeof value}`);
  return text;
}
