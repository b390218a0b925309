/**
 * Finds and changes the top-level fields of a JSON object in its text, which must be valid.
 *
 * The engine is slow at going through a text, so all that is left to its own functions: a search finds the name, and
 * the brackets before it tell whether it is at the top level.
 */

interface Name {
  quoted: string;
  /** Whether it could be what lies between two strings, as `:` does. */
  isAmbiguous: boolean;
  /** Whether one of its characters has an escape other than `\u`. */
  hasShortEscape: boolean;
  anySpelling: RegExp | null;
}

/** Where a field's name starts, where its value starts, and where that ends. */
interface Span {
  start: number;
  value: number;
  end: number;
}

const MAX_NAMES = 1024;
const names = new Map<string, Name>();
/** As they are in a text that {@link find} has masked. */
const SHORT_ESCAPES = new Map(
  Object.entries({ '"': "\x02", "\\": "\x01", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t" }),
);

const COLON = /\s*:\s*/y;
const COMMA = /\s*,\s*/y;
const SCALAR = /[^\s,}]*/y;
/** It takes a limited number of strings, since the engine needs memory for each. */
const NO_BRACKETS = /(?:[^"{}[\]]*"[^"]*"){0,256}[^"{}[\]]*/y;

function describe(name: string): Name {
  if (names.size >= MAX_NAMES) names.clear();
  const quoted = JSON.stringify(name);
  const known = {
    quoted,
    isAmbiguous: /^[ ,:\]}]/.test(name),
    hasShortEscape: /[\\/]/.test(quoted),
    anySpelling: null,
  };
  names.set(name, known);
  return known;
}

function anySpelling(name: string): RegExp {
  const units = name.split("").map((unit) => {
    const hex = unit.charCodeAt(0).toString(16).padStart(4, "0");
    const spellings = [`\\\\u${hex.replace(/[a-f]/g, (digit) => `[${digit}${digit.toUpperCase()}]`)}`];
    if (SHORT_ESCAPES.has(unit)) spellings.push(`\\\\${SHORT_ESCAPES.get(unit)}`);
    if (unit >= " " && unit !== '"' && unit !== "\\") spellings.push(`\\u${hex}`);
    return `(?:${spellings.join("|")})`;
  });
  return new RegExp(`"${units.join("")}"`, "g");
}

/** Where a match that begins here ends, or -1. */
function skip(pattern: RegExp, text: string, at: number): number {
  pattern.lastIndex = at;
  return pattern.test(text) ? pattern.lastIndex : -1;
}

/** The next bracket outside a string, or the text's length if there is none, or -1 if the text ends in a string. */
function nextBracket(text: string, from: number): number {
  let at = skip(NO_BRACKETS, text, from);
  while (text[at] === '"') {
    const closing = text.indexOf('"', at + 1);
    if (closing < 0) return -1;
    at = skip(NO_BRACKETS, text, closing + 1);
  }
  return at;
}

/** How many more brackets this part of a text opens than it closes, or null if it ends in a string. */
function opened(part: string): number | null {
  let depth = 0;
  for (let at = nextBracket(part, 0); at < part.length; at = nextBracket(part, at + 1)) {
    if (at < 0) return null;
    depth += part[at] === "{" || part[at] === "[" ? 1 : -1;
  }
  return depth;
}

function endOfValue(text: string, start: number): number {
  const first = text[start];
  if (first === '"') return text.indexOf('"', start + 1) + 1;
  if (first !== "{" && first !== "[") return skip(SCALAR, text, start);
  let at = start;
  let depth = 1;
  while (depth > 0) {
    at = nextBracket(text, at + 1);
    depth += text[at] === "{" || text[at] === "[" ? 1 : -1;
  }
  return at + 1;
}

function find(original: string, name: string): Span[] {
  const known = names.get(name) ?? describe(name);
  let text = original;
  let pattern: RegExp | null = null;
  if (text.includes("\\")) {
    // From here on every quote starts or ends a string, and every backslash starts an escape.
    text = text.replaceAll("\\\\", "\\\x01").replaceAll('\\"', "\\\x02");
    if (known.hasShortEscape || text.includes("\\u")) pattern = known.anySpelling ??= anySpelling(name);
  }
  const spans: Span[] = [];
  // `depth` brackets are open at `counted`, which is outside any string.
  for (let start = 0, counted = 0, depth = 0; ; start++) {
    let nameEnd: number;
    if (pattern === null) {
      start = text.indexOf(known.quoted, start);
      if (start < 0) return spans;
      nameEnd = start + known.quoted.length;
    } else {
      pattern.lastIndex = start;
      const match = pattern.exec(text);
      if (match === null) return spans;
      start = match.index;
      nameEnd = pattern.lastIndex;
    }
    const value = text[nameEnd] === ":" && text[nameEnd + 1] > " " ? nameEnd + 1 : skip(COLON, text, nameEnd);
    if (value < 0) continue;

    // No object but the outermost has begun before most names.
    const isFirstObject = counted === 0 && !known.isAmbiguous && text.lastIndexOf("{", start) === 0;
    const change = isFirstObject ? 1 : opened(text.slice(counted, start));
    if (change === null) {
      // This quote ends a string. Counting up to there keeps the next match from going through it all again.
      depth += opened(text.slice(counted, start + 1)) ?? 0;
      counted = start + 1;
      continue;
    }
    depth += change;
    counted = start;
    if (depth === 1) {
      counted = endOfValue(text, value);
      spans.push({ start, value, end: counted });
      start = counted;
    }
  }
}

/** The JSON of the last field with this name. */
export function getField(text: string, name: string): string | undefined {
  const spans = find(text, name);
  if (spans.length === 0) return undefined;
  const { value, end } = spans[spans.length - 1];
  return text.slice(value, end);
}

/** Gives this JSON to every field with this name, or else to a new one at the end. */
export function putField(text: string, name: string, json: string): string {
  const spans = find(text, name);
  if (spans.length === 0) {
    let end = text.lastIndexOf("}");
    while (text[end - 1] <= " ") end--;
    const comma = text[end - 1] === "{" ? "" : ",";
    return `${text.slice(0, end)}${comma}${(names.get(name) as Name).quoted}:${json}${text.slice(end)}`;
  }
  let changed = "";
  let kept = 0;
  for (let at = 0; at < spans.length; at++) {
    changed += text.slice(kept, spans[at].value) + json;
    kept = spans[at].end;
  }
  return changed + text.slice(kept);
}

/** Removes every field with this name. */
export function cutField(text: string, name: string): string {
  let changed = "";
  let kept = 0;
  for (const { start, end } of find(text, name)) {
    changed += text.slice(kept, start);
    kept = skip(COMMA, text, end);
    if (kept < 0) {
      changed = changed.trimEnd();
      if (changed.endsWith(",")) changed = changed.slice(0, -1);
      kept = end;
    }
  }
  return changed + text.slice(kept);
}
