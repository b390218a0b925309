//! Debezium's envelope round a row: its schema, and all of its text but the rows.

use headrace_core::schema::{TypeName, quoted};
use headrace_core::{Schema, Type, to_json};

use super::layout::TableName;
use super::values::debezium::{INT64, of_debezium, structure};
use super::{Lsn, SourceSettings};

/// Debezium has its own version here.
const VERSION: &str = concat!("headrace-", env!("CARGO_PKG_VERSION"));

/// The parts of the text that are the same for all events of a table.
pub(super) struct Envelope {
    pub schema_prefix: String,
    up_to_time: String,
    database: String,
    table: String,
}

/// The parts of the text that are the same for the events of one transaction in one batch.
#[derive(Default)]
pub(super) struct EnvelopeTimes {
    commit_millis: String,
    commit_fine: String,
    transaction: String,
    previous_commit: String,
    read: String,
}

impl EnvelopeTimes {
    /// Both times are in microseconds since 1970.
    pub fn new(committed: i64, read: i64, transaction: Option<u32>, previous_commit: Lsn) -> Self {
        let fine = |micros: i64| {
            format!(
                r#""ts_us":{micros},"ts_ns":{}"#,
                micros.saturating_mul(1000)
            )
        };
        Self {
            commit_millis: (committed / 1000).to_string(),
            commit_fine: fine(committed),
            transaction: transaction.map_or("null".into(), |id| id.to_string()),
            previous_commit: match previous_commit {
                Lsn::NONE => "null".into(),
                Lsn(lsn) => format!(r#"\"{lsn}\""#),
            },
            read: format!(r#"","ts_ms":{},{}}}"#, read / 1000, fine(read)),
        }
    }
}

/// As Debezium makes a name that Kafka allows. Its schemas are named so too.
pub(super) fn valid_topic(name: &str) -> String {
    name.replace(
        |letter: char| !letter.is_ascii_alphanumeric() && !".-".contains(letter),
        "_",
    )
}

impl Envelope {
    pub fn new(name: TableName, settings: &SourceSettings) -> Self {
        let TableName {
            connector,
            database,
            schema,
            table,
        } = name;
        let server = settings.debezium.name.as_deref().unwrap_or(connector);
        Self {
            schema_prefix: valid_topic(&format!("{server}.{schema}.{table}")),
            up_to_time: format!(
                r#","source":{{"version":"{VERSION}","connector":"postgresql","name":{},"ts_ms":"#,
                quoted(server)
            ),
            database: format!(r#"","db":{},"sequence":"["#, quoted(database)),
            table: format!(
                r#","schema":{},"table":{},"txId":"#,
                quoted(schema),
                quoted(table)
            ),
        }
    }

    /// Writes all that follows the field `after`.
    pub fn write_end(
        &self,
        operation: &str,
        snapshot: &str,
        lsn: Lsn,
        times: &EnvelopeTimes,
        out: &mut String,
    ) {
        out.extend([
            &self.up_to_time,
            &times.commit_millis,
            r#","snapshot":""#,
            snapshot,
        ]);
        out.extend([&self.database, &times.previous_commit, r#",\""#]);
        let lsn_from = out.len();
        to_json::integer(lsn.0 as i64, out);
        let lsn_text = lsn_from..out.len();
        out.extend([
            r#"\"]","#,
            &times.commit_fine,
            &self.table,
            &times.transaction,
            r#","lsn":"#,
        ]);
        out.extend_from_within(lsn_text);
        out.push_str(r#","xmin":null,"origin":null,"origin_lsn":null},"transaction":null,"op":""#);
        out.extend([operation, &times.read]);
    }

    pub fn schema(&self, row: Schema) -> Schema {
        let row = Schema {
            is_optional: true,
            ..row
        };
        let (required, optional) = (Schema::required, Schema::optional);
        let markers =
            "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
        let snapshot = Schema {
            default: Some(r#""false""#.into()),
            ..optional(Type::String).named(of_debezium("data.Enum").with("allowed", markers))
        };
        let source = structure([
            ("version", required(Type::String)),
            ("connector", required(Type::String)),
            ("name", required(Type::String)),
            ("ts_ms", required(INT64)),
            ("snapshot", snapshot),
            ("db", required(Type::String)),
            ("sequence", optional(Type::String)),
            ("ts_us", optional(INT64)),
            ("ts_ns", optional(INT64)),
            ("schema", required(Type::String)),
            ("table", required(Type::String)),
            ("txId", optional(INT64)),
            ("lsn", optional(INT64)),
            ("xmin", optional(INT64)),
            ("origin", optional(Type::String)),
            ("origin_lsn", optional(INT64)),
        ]);
        let transaction = structure([
            ("id", required(Type::String)),
            ("total_order", required(INT64)),
            ("data_collection_order", required(INT64)),
        ]);
        let envelope = structure([
            ("before", row.clone()),
            ("after", row),
            (
                "source",
                required(source).named(of_debezium("connector.postgresql.Source")),
            ),
            (
                "transaction",
                optional(transaction).named(TypeName::new("event.block")),
            ),
            ("op", required(Type::String)),
            ("ts_ms", optional(INT64)),
            ("ts_us", optional(INT64)),
            ("ts_ns", optional(INT64)),
        ]);
        required(envelope).named(TypeName {
            version: Some(2),
            ..TypeName::new(format!("{}.Envelope", self.schema_prefix))
        })
    }
}
