/** Makes records of the host's lists. */

import { Column, Data, HEADERS, KEY, VALUE } from "./column.ts";
import { KafkaRecord } from "./record.ts";

export interface Packed {
  topics: string[];
  shapes: Int32Array;
  offsets: BigInt64Array;
  timestamps: BigInt64Array;
  data: Uint8Array;
}

export const NO_TIMESTAMP = -(2n ** 63n);

export class Batch {
  readonly packed: Packed;
  readonly keys: Column;
  readonly values: Column;
  readonly headers: Column;

  constructor(packed: Packed) {
    const data = new Data(packed.data);
    this.packed = packed;
    this.keys = new Column(packed.shapes, data, KEY);
    this.values = new Column(packed.shapes, data, VALUE);
    this.headers = new Column(packed.shapes, data, HEADERS);
  }

  /** Gives a constructor that makes the next record each time. KafkaRecord's own would take twice as long. */
  records(): new () => KafkaRecord {
    const { keys, values, headers } = this;
    const { topics, shapes, offsets, timestamps } = this.packed;
    let index = 0;
    let start = 0;
    function NextRecord(this: KafkaRecord): void {
      const row = 7 * index;
      const time = timestamps[index];
      this.topic = topics[shapes[row]];
      this.partition = shapes[row + 1];
      this.offset = Number(offsets[index++]);
      this.timestamp = time === NO_TIMESTAMP ? null : Number(time);
      this.heldKey = keys;
      this.heldValue = values;
      this.heldHeaders = headers;
      this.batchRow = row;
      this.batchStart = start;
      start += shapes[row + 3] + shapes[row + 5] + shapes[row + 6];
    }
    NextRecord.prototype = KafkaRecord.prototype;
    return NextRecord as unknown as new () => KafkaRecord;
  }
}
