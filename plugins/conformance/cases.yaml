# What a plugin in every language must do. A record's key says what to do with it.
#
# The frozen plugins in tests/plugins/v1 must pass too, so a case for a later feature goes into another file.

source:
  kafka: {topics: [in]}
transforms:
  - wasm:
      path: ${PLUGIN}
      memory: 512MiB # JavaScript needs more than the default to rewrite a record of 10 MiB
      config: {label: é😀}
sink:
  postgres: {url: unused}

tests:
  - name: keeps every part, and null apart from empty
    input: &untouched
      - {topic: a, partition: 3, offset: 9007199254740993, timestamp: 1700000000123, key: é, value: {n: 1}, headers: {h: v}}
      - {topic: b, timestamp: 0, key: "", value: "", headers: {"": "", nothing: null}}
      - {topic: a, timestamp: -5, key: null, value: null, headers: {}}
      - {timestamp: null, value_base64: bnVsbA==, header_list: [{name: h, value: "1"}, {name: h, value_base64: /wA=}]}
      - {timestamp: 9223372036854775807, value: []}
    expect: *untouched

  - name: changes a field from its config, and no digit of any number
    input:
      - key: edit
        value: &numbers
          long: 9223372036854775807
          negative: -9007199254740993
          decimal: 12345678901234567890.123456789012345678901
          nested: [{near: 0.10000000000000000001, tenth: 0.1}]
          text: "\"quoted\", 1.50, \u0000 and <é>"
    expect:
      - value: {<<: *numbers, label: é😀}

  - name: drops a record, and not its neighbours
    input: [{key: first}, {key: drop}, {key: last}]
    expect: [{key: first, offset: 0}, {key: last, offset: 2}]

  - name: splits a record, in order
    input:
      - {key: split, value: [{id: 9007199254740993}, {id: [2, 3]}], headers: {h: v}}
      - {key: split, value: []}
    expect:
      - {key: split, offset: 0, value: {id: 9007199254740993}, headers: {h: v}}
      - {key: split, offset: 0, value: {id: [2, 3]}, headers: {h: v}}

  - name: reroutes
    input: [{key: route, topic: one, value: 1}, {key: route, topic: two, value: 2}]
    expect: [{topic: one-routed, value: 1}, {topic: two-routed, value: 2}]

  - name: rejects one record with its reason
    input: [{key: first}, {key: reject, value: 1}, {key: last}]
    expect: [{key: first}, {key: reject, value: 1, error: told to reject}, {key: last}]

  - name: loses one record to a panic, with its message
    input: [{key: first}, {key: panic}, {key: last}]
    expect: [{key: first}, {key: panic, error: told to panic}, {key: last}]

  - name: reads every part
    input:
      - {key: describe, topic: t, partition: 3, offset: 5000000000, timestamp: 1700000000123, value: "é"}
      - {key: describe, header_list: [{name: é, value: ""}, {name: é}, {name: b, value_base64: /wA=}]}
    expect:
      - value: t 3 5000000000 1700000000123 json:4
      - value: in 0 1 none null é:0 é:null b:2

  - name: sets the key, the timestamp and the headers
    input:
      - key: stamp
        timestamp: 1700000000123
        header_list: [{name: set, value: "1"}, {name: kept, value: k}, {name: set, value: "2"}, {name: gone, value: g}]
    expect:
      - key: stamped by 2
        timestamp: 1700000000124
        header_list: [{name: kept, value: k}, {name: set, value: new}, {name: kept, value: null}]

  - name: clears the key, the value and the timestamp
    input: [{key: clear, value: 1, timestamp: 5}]
    expect: [{key: null, value: null, timestamp: null}]

  - name: makes bytes that are no text
    input: [{key: reverse, value: "é"}]
    expect: [{value_base64: IqnDIg==}]

  - name: logs, prints and counts
    input: [{key: speak}, {key: speak}]
    expect: [{key: speak}, {key: speak}]
