//! `headrace offsets`: shows or sets where a connector goes on.

use std::path::PathBuf;

use anyhow::bail;
use headrace_core::settings::suggestion;
use headrace_core::{Offset, Offsets};
use headrace_kafka::PartitionOffsets;
use headrace_postgres::source;

use crate::{Exit, table};
use headrace_config::{Definition, Invalid};
use headrace_runtime::Stores;

#[derive(clap::Args)]
pub struct Options {
    /// A connector file
    file: PathBuf,
    /// Where to go on from: earliest, latest, committed (the group's offsets in Kafka), or with
    /// --partition an offset. For a PostgreSQL source, earliest copies the tables again and committed
    /// goes on from the slot. The connector must not be running
    #[arg(long, value_name = "TO", value_parser = reset)]
    reset: Option<Reset>,
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this partition; of a connector with several topics, name the topic too
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
}

#[derive(Clone, Copy)]
enum Reset {
    Earliest,
    Latest,
    Committed,
    Offset(Offset),
}

fn reset(text: &str) -> Result<Reset, &'static str> {
    match text {
        "earliest" => Ok(Reset::Earliest),
        "latest" => Ok(Reset::Latest),
        "committed" => Ok(Reset::Committed),
        number => {
            let offset = number.parse().ok().filter(|&offset| offset >= 0);
            offset
                .map(Offset)
                .map(Reset::Offset)
                .ok_or("give earliest, latest, committed or an offset")
        }
    }
}

impl Options {
    /// At least one partition.
    fn select<'a>(
        &self,
        all: &'a [PartitionOffsets],
    ) -> Result<Vec<&'a PartitionOffsets>, Invalid> {
        let mut chosen = Vec::from_iter(all);
        if let Some(topic) = &self.topic {
            chosen.retain(|at| *at.partition.topic == **topic);
            if chosen.is_empty() {
                let hint = suggestion(topic, all.iter().map(|at| &*at.partition.topic));
                return Err(Invalid(format!(
                    "this connector reads no topic {topic}{hint}"
                )));
            }
        }
        if let Some(number) = self.partition {
            let (topic, count) = (&chosen[0].partition.topic, chosen.len());
            if chosen.iter().any(|at| at.partition.topic != *topic) {
                return Err(Invalid(
                    "this connector reads several topics, so --partition needs --topic".into(),
                ));
            }
            chosen.retain(|at| at.partition.number == number);
            if chosen.is_empty() {
                return Err(Invalid(format!(
                    "{topic} has no partition {number}; its last is {}",
                    count - 1
                )));
            }
        }
        Ok(chosen)
    }
}

/// Refuses the whole reset if it would leave one of the partitions as broken as it is.
fn positions(chosen: &[&PartitionOffsets], to: Reset) -> anyhow::Result<Offsets> {
    let mut positions = Offsets::new();
    for PartitionOffsets {
        partition,
        committed,
        beginning,
        end,
        next,
        ..
    } in chosen
    {
        let offset = match (to, *committed) {
            (Reset::Earliest, _) => *beginning,
            (Reset::Latest, _) => *end,
            (Reset::Offset(offset), _) if (beginning..=end).contains(&&offset) => offset,
            (Reset::Offset(_), _) => {
                bail!("{partition} goes from offset {beginning} to {end}; nothing was changed")
            }
            (Reset::Committed, Some(offset)) if offset <= *end || next.is_ok() => offset,
            (Reset::Committed, None) if next.is_ok() => continue,
            (Reset::Committed, _) => bail!(
                "Kafka holds no offset that {partition} has, so nothing was changed; reset that topic alone, with \
                 --topic {} and earliest or latest",
                partition.topic
            ),
        };
        positions.insert(partition.clone(), offset);
    }
    if positions.is_empty() {
        bail!("Kafka holds no offsets for this connector's group in these partitions");
    }
    Ok(positions)
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    if matches!(options.reset, Some(Reset::Offset(_))) && options.partition.is_none() {
        return Err(
            Invalid("an offset belongs to one partition; name it with --partition".into()).into(),
        );
    }
    let stores = Stores::new(&Definition::load(&options.file)?)?;
    if stores.postgres_source.is_some() {
        let to = match (options.reset, options.partition) {
            (_, Some(_)) | (Some(Reset::Offset(_)), _) => {
                return Err(Invalid(
                    "a PostgreSQL source has no partitions; --topic chooses a table".into(),
                )
                .into());
            }
            (Some(Reset::Earliest), _) => Some(source::Reset::Earliest),
            (Some(Reset::Latest), _) => Some(source::Reset::Latest),
            (Some(Reset::Committed), _) => Some(source::Reset::Committed),
            (None, _) => None,
        };
        return super::slot::offsets(&stores, to, options.topic.as_deref()).await;
    }
    let source = stores.require_kafka()?;
    if let Some(to) = options.reset {
        stores
            .reset_offsets(|all| positions(&options.select(all)?, to))
            .await?;
    }
    let known = |offset: Option<Offset>| offset.map_or("-".into(), |offset| offset.to_string());
    let all = source.offsets(stores.offset_store()).await?;
    let rows = options.select(&all)?.into_iter().map(|at| {
        let place = [
            at.partition.topic.to_string(),
            at.partition.number.to_string(),
        ];
        let lag = at
            .next
            .clone()
            .map_or_else(|fault| fault.message, |next| next.until(at.end).to_string());
        place
            .into_iter()
            .chain([at.stored, at.committed, Some(at.beginning), Some(at.end)].map(known))
            .chain([lag])
            .collect()
    });
    table::print(
        &[
            "TOPIC",
            "PARTITION",
            "DATABASE",
            "KAFKA",
            "EARLIEST",
            "END",
            "LAG",
        ],
        rows,
    )?;
    Ok(Exit::Done)
}
