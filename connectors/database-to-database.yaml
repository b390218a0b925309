# Keeps a copy of a table in a second database, with no Kafka:
#
#   CREATE TABLE suppliers (id bigint PRIMARY KEY, name text NOT NULL, since date, tags text[]);
#
# The first server needs wal_level = logical, and the second the database (`createdb copy`). When
# you are done, `headrace drop-slot` with this file frees the WAL.

source:
  postgres:
    url: ${DATABASE_URL:-postgres://postgres@localhost/postgres}
    tables: [suppliers]

sink:
  postgres:
    url: ${COPY_URL:-postgres://postgres@localhost/copy}
    table: "{topic}" # the source table's name
    mode: upsert
    key_from: record_key
    on_tombstone: delete
    create_table: true # with the source's types and key
    unknown_fields: add_column
