//! Finds what would keep a connector from running, and writes nothing.

use headrace_config::{Definition, OnBadRecord, SinkSettings};
use headrace_core::{Fault, Findings};

use super::{Connector, ConnectorSource};

impl Connector {
    /// `definition` is the one that it was made from.
    pub async fn check(&self, definition: &Definition) -> Findings {
        let sink = &*self.pipeline.sink;
        let mut findings = Findings {
            errors: Vec::new(),
            warnings: definition.warnings(),
        };
        let topics = self
            .check_source(definition, &mut findings)
            .await
            .unwrap_or_else(|fault| {
                findings.errors.push(fault);
                Vec::new()
            });
        findings.errors.extend(
            definition
                .settings
                .format
                .check(definition.file.folder())
                .await
                .err(),
        );
        findings.errors.extend(
            sink.check(&Vec::from_iter(topics.iter().map(String::as_str)))
                .await,
        );
        findings.warnings.extend(sink.warnings());
        if let SinkSettings::Kafka(sink) = &definition.settings.sink {
            findings
                .errors
                .extend(sink.format.check(definition.file.folder()).await.err());
        }
        if let ConnectorSource::Polled(source) = &self.source
            && findings.errors.is_empty()
            && !topics.is_empty()
        {
            source
                .check_positions(sink, self.stores.offset_store(), &mut findings)
                .await;
        }
        findings
    }

    /// Returns the topics that records would come from.
    async fn check_source(
        &self,
        definition: &Definition,
        findings: &mut Findings,
    ) -> Result<Vec<String>, Fault> {
        let topics = match &self.source {
            ConnectorSource::Polled(source) => source.check(findings).await?,
            ConnectorSource::Posted(ingest) => vec![ingest.topic.clone()],
        };
        let keeps_letters = definition.settings.errors.on_bad_record == OnBadRecord::DeadLetter;
        if let Some(source) = &self.stores.postgres_source {
            if self.stores.offset_store().is_none() {
                findings
                    .errors
                    .extend(source.bookkeeping.check_offsets().await.err());
            }
            if keeps_letters {
                findings
                    .errors
                    .extend(source.bookkeeping.check_letters().await.err());
            }
        }
        if keeps_letters && let Some(topic) = &self.stores.dead_letter_topic {
            match topic.check().await {
                Ok(warnings) => findings.warnings.extend(warnings),
                Err(fault) => findings.errors.push(fault),
            }
        }
        Ok(topics)
    }
}
