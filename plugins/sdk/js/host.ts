/** What a transform can ask of the host. */

export type Level = "debug" | "info" | "warn" | "error";

export interface Host {
  log(level: Level, message: string): void;
  count(event: string, by: bigint): void;
}

let host: Host = { log: (level, message) => console.error(`${level}: ${message}`), count: () => {} };

export function connect(real: Host): void {
  host = real;
}

/** Writes a line to the host's log, or outside the host to standard error. */
export function log(level: Level, message: string): void {
  host.log(level, String(message));
}

/** Adds to the metric `headrace_plugin_events_total` of this event. Outside the host it does nothing. */
export function count(event: string, by = 1): void {
  if (!Number.isSafeInteger(by) || by < 0) throw new RangeError("count takes a whole number that is not negative");
  host.count(event, BigInt(by));
}
