//! What `tests/fuzz` calls for the source.

use headrace_core::json;

use super::catalog::{Column, DataType, Kind};
use super::layout::{Layout, TableName};
use super::pgoutput::{self, Cell, Message};
use super::{SourceSettings, copy_row};

fn kinds() -> Vec<Kind> {
    let mut kinds = vec![
        Kind::Boolean,
        Kind::Integer { bits: 64 },
        Kind::Float { bits: 64 },
        Kind::Numeric(None),
        Kind::Numeric(Some((5, 2))),
        Kind::Numeric(Some((5, -2))),
        Kind::Money { scale: 2 },
        Kind::Bits {
            length: None,
            varies: true,
        },
    ];
    kinds.extend([
        Kind::Text,
        Kind::Bytes,
        Kind::Json,
        Kind::Date,
        Kind::ZonedTime,
        Kind::Interval,
    ]);
    kinds.extend([Kind::Point, Kind::Hstore, Kind::Geometry, Kind::Other]);
    for digits in [0, 6] {
        kinds.extend([
            Kind::Time { digits },
            Kind::Timestamp { digits },
            Kind::ZonedTimestamp { digits },
        ]);
    }
    kinds
}

/// For each way to write events, a table with a column and an array of each kind.
fn layouts() -> Vec<Layout> {
    let mut columns = Vec::new();
    for kind in kinds() {
        for delimiter in [None, Some(',')] {
            let data_type = DataType {
                kind: kind.clone(),
                delimiter,
                ..DataType::default()
            };
            columns.push(Column::of(&format!("c{}", columns.len()), data_type));
        }
    }
    let name = TableName {
        connector: "c",
        database: "d",
        schema: "s",
        table: "t",
    };
    let all = [
        serde_json::json!({}),
        serde_json::json!({"events": "debezium"}),
        serde_json::json!({"events": "debezium", "debezium": {"decimals": "double", "intervals": "string"}}),
    ];
    all.map(|settings| serde_json::from_value::<SourceSettings>(settings).unwrap())
        .map(|settings| Layout::new(name, columns.clone(), &[], false, &settings))
        .into()
}

/// The input is read as a message of the stream and as a row of COPY. Whatever text a value then
/// has, it must become valid JSON in a column of any type, since nothing checks that later.
pub fn changes(input: &[u8]) {
    thread_local! {
        static LAYOUTS: Vec<Layout> = layouts();
    }
    let mut unescaped = String::new();
    let mut cells = copy_row::decode(input, &mut unescaped).unwrap_or_default();
    if let Ok(Message::Row(change)) = pgoutput::decode(input) {
        cells.extend(change.with_old_values().new.into_iter().flatten());
    }
    cells.truncate(4);
    cells.extend(str::from_utf8(input).map(Cell::Text));
    LAYOUTS.with(|layouts| {
        for (layout, &cell) in layouts
            .iter()
            .flat_map(|layout| cells.iter().map(move |cell| (layout, cell)))
        {
            let mut json = String::new();
            layout.write_row(&vec![cell; layout.columns.len()], &mut json);
            assert_eq!(json::validate(&json), Ok(()), "{json}");
        }
    });
}
