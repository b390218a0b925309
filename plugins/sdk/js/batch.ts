/** Makes records of the host's lists. */

import { Column, Data, KEY, VALUE } from "./column.ts";
import { RecordHeaders } from "./headers.ts";
import { KafkaRecord } from "./record.ts";

export interface Packed {
  topics: string[];
  shapes: Int32Array;
  offsets: BigInt64Array;
  timestamps: BigInt64Array;
  data: Uint8Array;
}

export const NO_TIMESTAMP = -(2n ** 63n);

/** Nothing changes packed headers in place, so all records that have none share these. */
const NO_HEADERS = new Uint8Array();

export class Batch {
  readonly packed: Packed;
  readonly keys: Column;
  readonly values: Column;

  constructor(packed: Packed) {
    const data = new Data(packed.data);
    this.packed = packed;
    this.keys = new Column(packed.shapes, data, KEY);
    this.values = new Column(packed.shapes, data, VALUE);
  }

  /** Gives a constructor that makes the next record each time. KafkaRecord's own would take twice as long. */
  records(): new () => KafkaRecord {
    const { keys, values } = this;
    const { topics, shapes, offsets, timestamps, data } = this.packed;
    let index = 0;
    let start = 0;
    function NextRecord(this: { -readonly [Name in keyof KafkaRecord]: KafkaRecord[Name] }): void {
      const row = 7 * index;
      const size = shapes[row + 6];
      const end = start + shapes[row + 3] + shapes[row + 5] + size;
      const time = timestamps[index];
      this.topic = topics[shapes[row]];
      this.partition = shapes[row + 1];
      this.offset = Number(offsets[index++]);
      this.timestamp = time === NO_TIMESTAMP ? null : Number(time);
      this.heldKey = keys;
      this.heldValue = values;
      this.headers = new RecordHeaders(size === 0 ? NO_HEADERS : data.slice(end - size, end));
      this.batchRow = row;
      this.batchStart = start;
      start = end;
    }
    NextRecord.prototype = KafkaRecord.prototype;
    return NextRecord as unknown as new () => KafkaRecord;
  }
}
