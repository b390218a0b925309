//! The file sink: JSON lines, synced before the commit.
//!
//! Internal to Headrace: this crate has no stable API.

mod append;

use std::io::{Error, ErrorKind};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use headrace_core::settings::unknown_placeholder;
use headrace_core::{
    Append, AppendInput, Fault, Fence, Guarantee, LaneCount, OriginCount, Record, Sink, SinkTerms,
    WriteError, Writer, json_line, waiting_for,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::append::Destination;

/// Appends each record to a file as a JSON line.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSettings {
    /// Its folder must exist. `-` is standard output.
    path: PathBuf,
}

impl FileSettings {
    /// Finds what is probably not meant.
    pub fn warning(&self) -> Option<Fault> {
        let path = self.path.to_string_lossy();
        let time = ["%Y", "%m", "%d", "%H", "%F"]
            .into_iter()
            .find(|field| path.contains(field));
        let literal = |field| {
            Fault::setting(
                "path",
                format!("`{field}` is taken literally, since nothing is replaced here"),
            )
        };
        unknown_placeholder("path", &path, &[]).or(time.map(literal))
    }
}

pub struct FileSink(Destination);

impl FileSink {
    /// The path is relative to `folder`.
    pub fn new(FileSettings { path }: &FileSettings, folder: &Path) -> Result<Self, Fault> {
        if path == "-" {
            return Ok(Self(Destination::StandardOutput));
        }
        let path = path
            .file_name()
            .and_then(|_| std::path::absolute(folder.join(path)).ok());
        path.map(Destination::File)
            .map(Self)
            .ok_or_else(|| Fault::setting("path", "must name a file"))
    }

    async fn blocking(
        &self,
        work: impl FnOnce(&Destination) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Fault> {
        let destination = self.0.clone();
        waiting_for(destination.to_string());
        tokio::task::spawn_blocking(move || work(&destination))
            .await?
            .map_err(|error| {
                let message = format!("cannot write to {}: {error}", self.0);
                match error.kind() {
                    ErrorKind::StorageFull
                    | ErrorKind::QuotaExceeded
                    | ErrorKind::StaleNetworkFileHandle => Fault::transient(message),
                    _ => Fault::operator(message),
                }
                .at("sink.file.path")
            })
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn check(&self, _: &[&str]) -> Vec<Fault> {
        Vec::from_iter(self.blocking(Destination::check).await.err())
    }

    fn destination(&self) -> Option<String> {
        matches!(self.0, Destination::File(_)).then(|| self.0.to_string())
    }

    async fn open(&self, _: &[&str]) -> Result<SinkTerms, Fault> {
        self.blocking(Destination::check).await?;
        Ok(SinkTerms {
            guarantee: Guarantee::AtLeastOnce,
            lanes: LaneCount::One,
        })
    }

    fn writer(&self, _: usize) -> Box<dyn Writer + '_> {
        Box::new(FileWriter {
            sink: self,
            uncommitted: String::new(),
        })
    }
}

struct FileWriter<'a> {
    sink: &'a FileSink,
    uncommitted: String,
}

#[async_trait]
impl Writer for FileWriter<'_> {
    async fn begin<'a>(
        &'a mut self,
        input: AppendInput<'a>,
    ) -> Result<Box<dyn Append + 'a>, Fault> {
        Ok(Box::new(FileAppend {
            records: input.records.to_vec(),
            lines: String::new(),
            uncommitted: &mut self.uncommitted,
        }))
    }

    async fn commit(&mut self, _: Option<Fence<'_>>) -> Result<(), Fault> {
        let lines = std::mem::take(&mut self.uncommitted);
        if lines.is_empty() {
            return Ok(());
        }
        self.sink
            .blocking(move |destination| destination.append(&lines))
            .await
    }
}

struct FileAppend<'a> {
    records: Vec<Record<'a>>,
    lines: String,
    uncommitted: &'a mut String,
}

#[async_trait]
impl Append for FileAppend<'_> {
    async fn write(&mut self, indices: &[usize], _: OriginCount) -> Result<(), WriteError> {
        for &index in indices {
            self.lines
                .push_str(&json_line::write(self.records[index], None));
            self.lines.push('\n');
        }
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<(), Fault> {
        self.uncommitted.push_str(&self.lines);
        Ok(())
    }
}
