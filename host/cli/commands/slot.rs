//! `headrace offsets` for a PostgreSQL source, and `headrace drop-slot`.

use std::io::{Write, stdout};
use std::path::Path;

use headrace_config::{Definition, Invalid};
use headrace_postgres::source::{OffsetReport, Reset};
use headrace_runtime::Stores;

use crate::terminal::plain;
use crate::{Exit, table};

fn not_postgres() -> Invalid {
    Invalid("this connector's source is not PostgreSQL, so it has no slot".into())
}

fn known(figure: Option<impl ToString>) -> String {
    figure.map_or("-".into(), |figure| figure.to_string())
}

pub async fn offsets(
    stores: &Stores,
    reset: Option<Reset>,
    topic: Option<&str>,
) -> anyhow::Result<Exit> {
    let (source, store) = stores.postgres_source().ok_or_else(not_postgres)?;
    if let Some(to) = reset {
        stores.reset_position(to, topic).await?;
    }
    let OffsetReport {
        slot,
        tables,
        obstacle,
    } = source.offsets(store).await?;
    if let Some(slot) = slot {
        let lag = slot
            .stored
            .or(slot.confirmed)
            .map(|lsn| lsn.bytes_until(slot.end));
        let row = vec![
            slot.name,
            known(slot.stored),
            known(slot.confirmed),
            slot.end.to_string(),
            known(lag),
            known(slot.retained_bytes),
        ];
        table::print(
            &[
                "SLOT",
                "STORED",
                "CONFIRMED",
                "END",
                "LAG BYTES",
                "RETAINED BYTES",
            ],
            [row],
        )?;
        writeln!(stdout())?;
    }
    let chosen = tables
        .into_iter()
        .filter(|table| topic.is_none_or(|topic| topic == table.topic));
    table::print(
        &["TABLE", "TOPIC", "PROGRESS"],
        chosen.map(|table| vec![table.name, table.topic, table.progress]),
    )?;
    if let Some(obstacle) = obstacle {
        writeln!(stdout(), "\nIt cannot go on: {}", plain(&obstacle.message))?;
    }
    Ok(Exit::Done)
}

pub async fn drop(file: &Path) -> anyhow::Result<Exit> {
    let stores = Stores::new(&Definition::load(file)?)?;
    let (source, store) = stores.postgres_source().ok_or_else(not_postgres)?;
    for done in source.drop_slot(store).await? {
        writeln!(stdout(), "{}", plain(&done))?;
    }
    Ok(Exit::Done)
}
