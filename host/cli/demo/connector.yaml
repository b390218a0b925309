name: demo
source:
  kafka:
    brokers: ${file:brokers}
    topics: [orders]
transforms:
  - wasm:
      path: mask.wasm
      config: {fields: [email]}
sink:
  postgres:
    url: ${file:database-url}
    schema: ${file:schema}
    table: orders
errors:
  dead_letter: {table: dead_letters}
