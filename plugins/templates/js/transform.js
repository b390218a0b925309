/**
 * Return the record to keep it, [] to drop it, or several to split it. An exception rejects it.
 *
 * `record.field`, `setField` and `removeField` reach one field, and are the quickest.
 * `record.value` is the parsed JSON, or null in a tombstone. Change it in place, or assign to it.
 *
 * @param {import("headrace").KafkaRecord} record
 */
export function transform(record) {
  record.headers.set("processed-by", "my-plugin");
  return record;
}
