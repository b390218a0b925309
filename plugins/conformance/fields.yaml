# What a plugin must do with single fields, if its SDK has methods for them. The header `steps` lists what to do.

source:
  kafka: {topics: [in]}
transforms:
  - wasm:
      path: ${PLUGIN}
      config: {label: é😀}
sink:
  postgres: {url: unused}

tests:
  - name: reads only top-level fields, and null apart from missing
    input:
      - key: fields
        value: {inner: {id: 1, only: 2}, note: '"id": 3', id: 9007199254740993, none: null}
        headers:
          steps: '[{"do":"get","name":"id"},{"do":"get","name":"only"},{"do":"get","name":"none"}]'
    expect: [{key: "[[9007199254740993],[],[null]]"}]

  - name: replaces, adds and removes fields
    input:
      - key: fields
        value: {a: 1, b: {a: 2}, c: 3}
        headers:
          steps: '[{"do":"set","name":"a","value":[4]},{"do":"remove","name":"c"},{"do":"set","name":"d","value":null}]'
      - {key: edit, value: {}}
    expect: [{value: {a: [4], b: {a: 2}, d: null}}, {value: {label: é😀}}]

  - name: finds no field in a tombstone, and sets none
    input:
      - {key: fields, value: null, headers: {steps: '[{"do":"remove","name":"a"},{"do":"get","name":"a"}]'}}
      - {key: edit, value: null}
    expect: [{key: "[[]]", value: null}, {error: no field can be set}]

  - name: rejects a value that is no object
    input:
      - {key: edit, value: [{a: 1}]}
      - {key: edit, value: '{"a": 1}'}
      - {key: edit, value_base64: bnVsbA==}
      - {key: fields, value: 1, headers: {steps: '[{"do":"get","name":"a"}]'}}
      - {key: fields, value: [1], headers: {steps: '[{"do":"text"},{"do":"remove","name":"a"}]'}}
    expect:
      - &no_object {error: not a JSON object}
      - *no_object
      - *no_object
      - *no_object
      - *no_object

  - name: takes text that is an object, and makes it JSON by a change
    input:
      - {key: fields, value: {a: 1}, headers: {steps: '[{"do":"text"},{"do":"get","name":"a"},{"do":"remove","name":"b"}]'}}
      - {key: fields, value: {a: 1}, headers: {steps: '[{"do":"text"},{"do":"set","name":"b","value":2}]'}}
    expect: [{key: "[[1]]", value: '{"a":1}'}, {value: {a: 1, b: 2}}]

  - name: changes the parsed value, and no digit of any number
    input:
      - key: rewrite
        value: &numbers
          long: 9223372036854775807
          decimal: 12345678901234567890.123456789012345678901
          nested: [{near: 0.10000000000000000001, tenth: 0.1}]
          text: "\"quoted\", 1.50, \u0000 and <é>"
    expect:
      - value: {<<: *numbers, label: é😀}
