//! What a host is to do about one connector.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use headrace_config::{ConnectorFile, Definition, Invalid, LoadedFile, stem};
use headrace_kafka_connect::Config;
use headrace_postgres::source::SourceSettings;
use serde::{Deserialize, Serialize};

use crate::DefinitionStore;

const NOTICE: &str = "# The REST API wrote this file, and replaces it when the connector's config changes.\n\
                      # To keep it by hand from now on, remove the section x-connect.\n";

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub enum TargetState {
    #[default]
    Running,
    Paused,
    Stopped,
}

#[derive(Clone)]
pub struct ConnectorSpec {
    pub name: String,
    /// Its key in the store.
    pub path: PathBuf,
    pub definition: Result<Arc<Definition>, Invalid>,
    /// The config that it was made from, if it came through the REST API.
    pub posted: Option<Config>,
    pub target_state: TargetState,
}

#[derive(Deserialize, Serialize)]
struct PostedSection {
    #[serde(rename = "x-connect")]
    config: Config,
}

/// It is read apart from the rest, so that the API can mend a definition that no longer loads.
fn posted_config(file: &ConnectorFile) -> Option<Config> {
    let section = &file.text[file.text.find("\nx-connect:")?..];
    serde_yaml::from_str::<PostedSection>(section)
        .ok()
        .map(|section| section.config)
}

impl ConnectorSpec {
    pub(crate) fn new(store: &dyn DefinitionStore, (path, definition): LoadedFile) -> Self {
        let posted = match &definition {
            Ok(definition) => posted_config(&definition.file),
            Err(_) => store.read(&path).ok().and_then(|file| posted_config(&file)),
        };
        let name = match &definition {
            Ok(definition) => definition.name.clone(),
            Err(_) => posted
                .as_ref()
                .and_then(Config::name)
                .map_or_else(|| stem(&path), String::from),
        };
        Self {
            name,
            target_state: store.target_state(&path),
            definition: definition.map(Arc::new),
            path,
            posted,
        }
    }

    /// For a definition that does not load, and whose name another has.
    pub(crate) fn name_by_path(&mut self) {
        self.name = self.path.display().to_string();
    }

    /// Says what this connector leaves in its source, unless `successor` goes on using that.
    pub(crate) fn warn_of_leftovers(&self, successor: Option<&Self>) {
        let Some(source) = self.postgres_source() else {
            return;
        };
        let keeps_slot = successor.is_some_and(|next| {
            let slot = next
                .postgres_source()
                .and_then(|source| source.slot_place(&next.name));
            next.definition.is_err() || slot == source.slot_place(&self.name)
        });
        if let Some(leftovers) = source.leftovers(&self.name).filter(|_| !keeps_slot) {
            tracing::warn!(connector = %self.name, "{leftovers}");
        }
    }

    pub fn postgres_source(&self) -> Option<&SourceSettings> {
        self.definition.as_ref().ok()?.settings.source.postgres()
    }

    /// The file for a definition that was translated from a posted config.
    pub fn file_for(path: &Path, yaml: &str, config: &Config) -> Result<ConnectorFile, Invalid> {
        let section = serde_yaml::to_string(&PostedSection {
            config: config.clone(),
        })
        .expect("strings can be written");
        ConnectorFile::new(path, format!("{NOTICE}{yaml}{section}").as_bytes())
    }
}
