//! Reads some rows as a snapshot would, for a preview. It makes no slot and no publication.

use std::time::Duration;

use headrace_core::settings::suggestion;
use headrace_core::{Batch, Fault, Findings, PollRequest};
use tokio::time::Instant;

use super::catalog::{Column, Server, column_query, select_tables, with_types};
use super::events::EventBatch;
use super::publication::Publication;
use super::session::Worker;
use super::table_copy::CopyOrigin;
use super::{PostgresSource, first_error};
use crate::connect::Purpose;

pub struct Sample<'a> {
    /// Only the tables with this topic.
    pub topic: Option<&'a str>,
    /// The most rows in all. The tables share them.
    pub limit: usize,
    /// Whether the rows with the highest keys or cursors are wanted, highest first.
    pub is_from_the_end: bool,
}

impl PostgresSource {
    /// Hands `take` the records, a batch at a time.
    pub async fn sample<E: From<Fault>>(
        &self,
        sample: Sample<'_>,
        mut take: impl FnMut(Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut session = self.session().await?;
        let server = Server::load(&mut session).await?;
        let mut publication = None;
        if !self.settings.polls() {
            publication =
                Some(Publication::load(&mut session, &self.publication_name()?, &self.slot).await?);
        }
        let mut findings = Findings::default();
        let mut tables = select_tables(
            &mut session,
            &self.settings,
            publication.as_ref(),
            &mut findings,
        )
        .await?;
        first_error(&findings)?;
        if let Some(topic) = sample.topic {
            let hint = suggestion(
                topic,
                self.topics_of(&server, &tables).iter().map(String::as_str),
            );
            tables.retain(|table| self.topic_of(&server, table) == topic);
            if tables.is_empty() {
                return Err(Fault::operator(format!(
                    "--topic: no table of this connector has the topic {topic}{hint}"
                ))
                .into());
            }
        }

        let mut worker =
            Worker::open(&self.dialer, Purpose::Queries, "SET lock_timeout = '20s'").await?;
        let request = PollRequest {
            max_records: 1000,
            max_bytes: 4 << 20,
            lane_count: 1,
            lanes: &Default::default(),
        };
        let direction = if sample.is_from_the_end {
            "DESC"
        } else {
            "ASC"
        };
        let mut rows_left = sample.limit;
        for (index, table) in tables.iter().enumerate() {
            let mut columns = session.select::<Column>(&column_query(table.oid)).await?;
            let mut filter = None;
            if let Some(publication) = &publication {
                let part = Publication::part_of(&mut session, &publication.name, table)
                    .await?
                    .unwrap_or_default();
                part.retain_published(&mut columns, &server);
                filter = part.rowfilter;
            }
            let mut copy = self.table_copy(
                &server,
                table,
                with_types(&mut session, columns).await?,
                None,
            )?;
            let share = rows_left
                .div_ceil(tables.len() - index)
                .min(i64::MAX as usize);
            let query = copy.query(table, Vec::from_iter(filter), direction)?;
            worker
                .begin(&format!("COPY ({query} LIMIT {share}) TO STDOUT"))
                .await?;
            while !copy.is_done() {
                if !copy.has_rows() {
                    copy.receive(
                        &mut worker,
                        &mut session,
                        Instant::now() + Duration::from_secs(1),
                    )
                    .await?;
                }
                let mut batch = EventBatch::new(&request, copy.queue.len());
                copy.take(&mut batch, CopyOrigin::Poll)?;
                rows_left -= batch.records();
                take(batch.without_checkpoints())?;
            }
        }
        Ok(())
    }
}
