# Keeps a table in step with a topic that is keyed by customer id:
#
#   CREATE TABLE customers (id bigint PRIMARY KEY, name text, plan text DEFAULT 'free', version integer);
#
# A record changes only the fields that it carries, and a tombstone deletes the row.

source:
  kafka:
    brokers: ${KAFKA_BROKERS:-localhost:9092}
    topics: [customers]

sink:
  postgres:
    url: ${DATABASE_URL:-postgres://postgres@localhost/postgres}
    table: customers
    mode: upsert
    key_from: record_key
    on_tombstone: delete
    version_column: version # a late record never overwrites a newer one

errors:
  dead_letter:
    table: dead_letters # created for you, and written in the rows' own transaction
