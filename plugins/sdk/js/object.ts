/** What the methods for single fields have in common in a plugin and in a script. */

export type Fields = Record<string, unknown>;

export const NO_OBJECT = "the value is not a JSON object, so it has no fields";
export const TOMBSTONE = "the value is null, so no field can be set in it";
export const BAD_NAME = "a field's name is a string";

/** Whether its JSON is its own properties. */
export function isPlainObject(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
}

/** An assignment to `__proto__` would make no property. */
export function setOwn(object: Fields, name: string, value: unknown): void {
  if (name !== "__proto__") object[name] = value;
  else Object.defineProperty(object, name, { value, configurable: true, enumerable: true, writable: true });
}
