//! Finds the dead letters that are not yet replayed, each once however often it was stored.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use headrace_core::{LetterStream, Partition, Stage, StoredLetter, json};

use headrace_runtime::Stores;

#[derive(clap::Args)]
pub struct Filter {
    /// Only those whose error holds this text, in any letter case
    #[arg(long, help_heading = "Filters", value_name = "TEXT")]
    cause: Option<String>,
    /// Only those that failed at this stage
    #[arg(long, help_heading = "Filters", ignore_case = true, value_parser = PossibleValuesParser::new(Stage::ALL.map(Stage::name)))]
    stage: Option<String>,
    /// Only those from this topic
    #[arg(long, help_heading = "Filters")]
    topic: Option<String>,
    /// Only those from this partition
    #[arg(long, help_heading = "Filters", value_name = "N")]
    partition: Option<i32>,
    /// Only those from these offsets: 7, 7-20 or 7-
    #[arg(long, help_heading = "Filters", value_name = "RANGE", value_parser = range)]
    offset: Option<RangeInclusive<i64>>,
    /// Only the oldest N of those
    #[arg(long, help_heading = "Filters", value_name = "N")]
    limit: Option<NonZeroUsize>,
}

fn range(text: &str) -> Result<RangeInclusive<i64>, &'static str> {
    let (from, to) = text.split_once('-').unwrap_or((text, text));
    let to = if to.is_empty() {
        Ok(i64::MAX)
    } else {
        to.parse()
    };
    let range = from.parse().ok().zip(to.ok()).map(|(from, to)| from..=to);
    range
        .filter(|range| !range.is_empty())
        .ok_or("give one offset, or a range such as 7-20 or 7-")
}

impl Filter {
    fn admits(&self, letter: &StoredLetter) -> bool {
        self.cause
            .as_ref()
            .is_none_or(|text| letter.error.to_lowercase().contains(&text.to_lowercase()))
            && self
                .stage
                .as_ref()
                .is_none_or(|stage| stage.eq_ignore_ascii_case(&letter.stage))
            && self
                .topic
                .as_ref()
                .is_none_or(|topic| **topic == *letter.partition.topic)
            && self
                .partition
                .is_none_or(|partition| partition == letter.partition.number)
            && self
                .offset
                .as_ref()
                .is_none_or(|offsets| offsets.contains(&letter.offset.0))
    }
}

/// The copies of one letter. Delivery to a dead-letter topic is at least once, so there may be
/// several.
#[derive(Default)]
struct Copies {
    ids: Vec<String>,
    was_offered: bool,
    /// The id of the copy that was offered, if it was chosen.
    chosen: Option<String>,
}

/// The same for the copies of one letter, and for no other letter.
fn identity(letter: &StoredLetter, hasher: &RandomState) -> (Partition, Option<i64>, u64) {
    let Some(record_id) = &letter.source.record_id else {
        // A topic that is created again uses its offsets for other records.
        let contents = hasher.hash_one((letter.timestamp, &letter.key, &letter.value));
        return (letter.partition.clone(), Some(letter.offset.0), contents);
    };
    // A later snapshot may find other values in the row. Debezium's envelope has the time of reading.
    let value = json::text(letter.value.as_deref().unwrap_or_default()).unwrap_or_default();
    let row = match json::named(value, ["after", "source"]) {
        Ok([after, source]) if source.starts_with('{') => after,
        _ => value,
    };
    (
        letter.partition.clone(),
        None,
        hasher.hash_one((record_id, row)),
    )
}

/// Offers `choose` the first copy of each letter that passes the filter. Returns, by the id of each
/// chosen copy, the ids of all copies of that letter.
pub async fn find(
    stores: &Stores,
    filter: &Filter,
    mut choose: impl FnMut(&StoredLetter) -> std::io::Result<bool>,
) -> anyhow::Result<HashMap<String, Vec<String>>> {
    stores.require_source()?;
    let history = stores
        .letter_history()
        .context("the connector keeps no dead letters")?;
    let replayed = history.receipts.read().await?;
    let hasher = RandomState::new();
    let mut letters = LetterStream::new(history.letters);
    let mut by_record = HashMap::<_, Copies>::new();
    let mut room = filter.limit.map_or(usize::MAX, usize::from);
    while let Some(letter) = letters.next().await? {
        if replayed.contains(&letter.id) {
            continue;
        }
        let record = identity(&letter, &hasher);
        let copies = by_record.entry(record).or_default();
        if !copies.was_offered && room > 0 && filter.admits(&letter) {
            copies.was_offered = true;
            if choose(&letter)? {
                copies.chosen = Some(letter.id.clone());
                room -= 1;
            }
        }
        copies.ids.push(letter.id);
    }
    Ok(by_record
        .into_values()
        .filter_map(|copies| Some((copies.chosen?, copies.ids)))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_offsets_includes_both_ends() {
        assert_eq!(
            ["7", "7-20", "7-"].map(range),
            [Ok(7..=7), Ok(7..=20), Ok(7..=i64::MAX)]
        );
        assert!(
            ["", "-7", "20-7", "7..20"]
                .map(range)
                .iter()
                .all(Result::is_err)
        );
    }
}
