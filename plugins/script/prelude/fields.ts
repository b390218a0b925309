/** A record's methods for single fields. They go through its value, which decodes only the fields that are read. */

import { decoder } from "../../sdk/js/headers.ts";
import { BAD_NAME, type Fields, isPlainObject, NO_OBJECT, setOwn, TOMBSTONE } from "../../sdk/js/object.ts";
import type { Raw } from "../../sdk/js/raw.ts";
import { parseJson } from "./json.ts";
import { native } from "./native.ts";

/** What these use of the class in src/record.c. */
declare class KafkaRecord {
  value: unknown;
  readonly rawValue: Raw | null;
}

/** The object in a value that is held in another way, such as text. It is null in a tombstone. */
function parsed({ rawValue }: KafkaRecord): Fields | null {
  if (rawValue === null) return null;
  let value: unknown;
  try {
    value = parseJson(decoder.decode(rawValue.data));
  } catch {
    throw new TypeError(NO_OBJECT);
  }
  if (!isPlainObject(value)) throw new TypeError(NO_OBJECT);
  return value;
}

function clone(value: unknown): unknown {
  return native.readJson(native.writeJson(value));
}

const methods = {
  field(this: KafkaRecord, name: string): unknown {
    if (typeof name !== "string") throw new TypeError(BAD_NAME);
    const { value } = this;
    const object = isPlainObject(value) ? value : parsed(this);
    const found = object !== null && Object.hasOwn(object, name) ? object[name] : undefined;
    return typeof found === "object" ? clone(found) : found;
  },

  setField(this: KafkaRecord, name: string, given: unknown): void {
    if (typeof name !== "string") throw new TypeError(BAD_NAME);
    const { value } = this;
    const object = isPlainObject(value) ? value : parsed(this);
    if (object === null) throw new TypeError(TOMBSTONE);
    setOwn(object, name, typeof given === "string" ? given : clone(given));
    if (object !== value) this.value = object;
  },

  removeField(this: KafkaRecord, name: string): void {
    if (typeof name !== "string") throw new TypeError(BAD_NAME);
    const { value } = this;
    const object = isPlainObject(value) ? value : parsed(this);
    if (object === null || !Object.hasOwn(object, name)) return;
    delete object[name];
    if (object !== value) this.value = object;
  },
};

// As in a class, they are not enumerable.
for (const [name, value] of Object.entries(methods)) {
  Object.defineProperty(KafkaRecord.prototype, name, { value, configurable: true, writable: true });
}
