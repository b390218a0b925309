/**
 * Write a Headrace transform as one plain function.
 *
 * `transform.js` or `transform.ts` exports `transform(record)`. It returns a record, or an array or generator of them:
 * none drops the record, and several split it. An exception rejects that one record, and its message goes into the dead
 * letter.
 *
 * To take the connector's `config`, also export `configure(settings)`. What it returns is then the second argument of
 * `transform`, and an exception in it fails `headrace check`.
 *
 * A sink is `sink.js` or `sink.ts`, and exports `write(records)`, which may be async. It returns once they are all stored,
 * and else throws a `BadRecord`, an `Outage` or a `NeedsOperator`. Any other exception counts as the last.
 */

export { RecordHeaders } from "./headers.ts";
export { count, type Level, log } from "./host.ts";
export { Decimal, parseJson, stringifyJson } from "./json.ts";
export { type Format, Raw } from "./raw.ts";
export { type Changes, KafkaRecord } from "./record.ts";
export { BadRecord, Failure, NeedsOperator, Outage, type Reply, send } from "./sink.ts";
