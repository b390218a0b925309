# Sends the rows of two tables to Kafka, and then every change to them, exactly once:
#
#   CREATE TABLE products (id bigint PRIMARY KEY, name text NOT NULL, price numeric(10, 2));
#   CREATE TABLE stock (product bigint PRIMARY KEY REFERENCES products, count integer NOT NULL);
#
# The server needs wal_level = logical. A record's key is the primary key, its value is the row,
# and a delete is a tombstone. When you are done, `headrace drop-slot` with this file frees the WAL.

source:
  postgres:
    url: ${DATABASE_URL:-postgres://postgres@localhost/postgres}
    tables: [products, stock]
    topic: shop.{table}

sink:
  kafka:
    brokers: ${KAFKA_BROKERS:-localhost:9092}
    topic: "{topic}"
    create_topics: {partitions: 3}
