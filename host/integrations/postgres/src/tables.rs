//! Finds, checks and creates the tables that records go to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use headrace_core::{Fault, Record, Records};
use tokio_postgres::error::SqlState;

use crate::bookkeeping::{Intent, try_ddl};
use crate::catalog::Table;
use crate::connect::Session;
use crate::encode::Routing;
use crate::evolve::{create_table, under_lock};
use crate::target::Target;
use crate::{PostgresSink, computed};

#[derive(Default)]
pub(crate) struct Tables {
    /// By their quoted names.
    pub targets: BTreeMap<String, Arc<Target>>,
    /// The topics that the source has, as opposed to those that transforms make.
    source_topics: BTreeSet<String>,
    /// The oids of those whose warnings are logged.
    warned_of: BTreeSet<i64>,
    /// A warning for each entry of `tables` that the last check found no use for.
    unused: Vec<Fault>,
}

impl Tables {
    pub fn warnings(&self) -> Vec<Fault> {
        self.targets
            .values()
            .filter_map(|target| target.table.durability_warning(SETTING))
            .chain(self.unused.iter().cloned())
            .collect()
    }
}

const SETTING: &str = "sink.postgres.table";

impl PostgresSink {
    pub(crate) async fn prepare(
        &self,
        topics: &[&str],
        intent: Intent,
    ) -> Result<Vec<Fault>, Fault> {
        let (settings, mut faults) = (&self.settings, Vec::new());
        let mut session = self.session().await?;
        match session.atomically("").await {
            Err(failure) if failure.is(&SqlState::INVALID_PARAMETER_VALUE) => {
                return Err(Fault::from(failure).at("sink.postgres.time_zone"));
            }
            outcome => outcome?,
        };
        self.tables.lock().unwrap().targets.clear();
        self.tables
            .lock()
            .unwrap()
            .source_topics
            .extend(topics.iter().copied().map(String::from));
        let topics = if settings.has_table_for_each_topic() {
            topics
        } else {
            &[""]
        };
        let may_be_unused = settings.has_table_for_each_topic() && self.may_be_routed;
        let mut tables = BTreeSet::new();
        for table in topics.iter().map(|topic| settings.table_for(topic)) {
            if table.is_ok() || !may_be_unused {
                tables.insert(table?);
            }
        }
        // A dry run creates no table, so it must not demand one that its records may never reach.
        let named = self
            .settings_by_table
            .named()
            .filter(|_| !settings.is_dry_run);
        let named = BTreeSet::from_iter(named.cloned());
        if !self.may_be_routed && intent == Intent::Check {
            self.tables.lock().unwrap().unused =
                Vec::from_iter(named.difference(&tables).map(|table| {
                    let why = "none of today's topics leads to this table";
                    self.settings_by_table
                        .of(table)
                        .place(Fault::setting(SETTING, why))
                }));
        }
        for table in tables.union(&named) {
            let may_be_unused = may_be_unused && !named.contains(table);
            let checked = self
                .prepare_table(&mut session, table, may_be_unused, intent)
                .await;
            faults.extend(
                checked
                    .map_err(|fault| self.settings_by_table.of(table).place(fault))
                    .err(),
            );
        }
        if intent == Intent::Work && !faults.is_empty() {
            return Ok(faults);
        }
        if self.is_exactly_once {
            faults.extend(self.offsets.ensure(&mut session, intent).await.err());
        }
        if let Some(table) = self
            .dead_letters
            .as_ref()
            .filter(|_| self.stores_dead_letters)
        {
            faults.extend(table.ensure(&mut session, intent).await.err());
        }
        Ok(faults)
    }

    async fn prepare_table(
        &self,
        session: &mut Session,
        table: &str,
        may_be_unused: bool,
        intent: Intent,
    ) -> Result<(), Fault> {
        let settings = self.settings_by_table.of(table);
        match self.load(session, table, intent).await? {
            Some(_) => Ok(()),
            // The first part of an unrouted topic need be no schema.
            None if may_be_unused && settings.naming.schema_in_table => Ok(()),
            None if settings.create_table => {
                computed::given_types(session, settings).await?;
                let create = under_lock(table, &format!("CREATE TABLE IF NOT EXISTS {table} ()"));
                let tried = try_ddl(session, &create, Intent::Check).await;
                tried.map_err(|failure| Fault::from(failure).at("sink.postgres.create_table"))
            }
            None if may_be_unused => Ok(()),
            None => Err(missing(table)),
        }
    }

    /// Joins a table, which records reach as `name`, with its settings.
    pub(crate) async fn examine(
        &self,
        session: &mut Session,
        name: &str,
        table: Table,
    ) -> Result<Target, Fault> {
        self.settings_by_table.refuse_other_spelling(name, &table)?;
        let settings = self.settings_by_table.of(name);
        let mut target = Target::new(table, settings)?;
        target.reads = computed::plan(session, &target.table, settings).await?;
        if self.settings_by_table.all().any(|it| it.computes()) {
            target.writes = computed::relations_behind(session, &target.table).await?;
        }
        if let Some(probe) = target.key_probe() {
            match session.atomically(&probe).await {
                Err(failure) if failure.is(&SqlState::INVALID_COLUMN_REFERENCE) => {
                    let why = format!(
                        "this mode needs a unique index on `key`, and the table behind the view {name} has none"
                    );
                    return Err(Fault::setting("sink.postgres.mode", why));
                }
                outcome => outcome?,
            };
        }
        Ok(target)
    }

    async fn load(
        &self,
        session: &mut Session,
        name: &str,
        intent: Intent,
    ) -> Result<Option<Arc<Target>>, Fault> {
        let Some(table) = Table::load(session, name).await? else {
            return Ok(None);
        };
        let target = Arc::new(self.examine(session, name, table).await?);
        let mut tables = self.tables.lock().unwrap();
        // In another lane a child could overtake its parent, and a lookup the row that it seeks.
        let is_related = |other: &Arc<Target>| target.reads(other) || other.reads(&target);
        let has_lookup = target.reads(&target) || tables.targets.values().any(is_related);
        self.needs_one_lane.fetch_or(
            has_lookup || !target.table.parents.is_empty(),
            Ordering::Relaxed,
        );
        if let Some(warning) = target.table.durability_warning(SETTING)
            && intent == Intent::Work
            && tables.warned_of.insert(target.table.oid)
        {
            tracing::warn!(connector = %self.connector, "{warning}");
        }
        tables.targets.insert(name.into(), target.clone());
        Ok(Some(target))
    }

    /// The target for this topic, if it is loaded.
    pub(crate) fn known_target(&self, topic: &str) -> Option<Arc<Target>> {
        let table = self.settings.table_for(topic).ok()?;
        self.tables.lock().unwrap().targets.get(&table).cloned()
    }

    /// `None` if the table is still to be created, and these records say too little for that.
    async fn target(
        &self,
        table: &str,
        records: &Records<'_>,
    ) -> Result<Option<Arc<Target>>, Fault> {
        if let Some(target) = self.tables.lock().unwrap().targets.get(table) {
            return Ok(Some(target.clone()));
        }
        let settings = self.settings_by_table.of(table);
        let mut session = self.session().await?;
        match self.load(&mut session, table, Intent::Work).await? {
            None if settings.create_table => {}
            found => return found.ok_or_else(|| missing(table)).map(Some),
        }
        let types = computed::given_types(&mut session, settings).await?;
        let records = records.to_vec();
        let its_own = records
            .iter()
            .filter(|record| self.settings.table_for(record.topic).as_deref() == Ok(table));
        let Some(create) = create_table(table, its_own, settings, &types) else {
            return Ok(None);
        };
        session
            .atomically(&under_lock(table, &create))
            .await
            .map_err(|failure| Fault::from(failure).at("sink.postgres.create_table"))?;
        tracing::info!(connector = %self.connector, "ran {create:?}");
        self.load(&mut session, table, Intent::Work).await
    }

    /// Those that need a table, which a tombstone that is skipped does not. Each run of records
    /// comes with its topic.
    pub(crate) fn topics<'a>(
        &self,
        runs: impl Iterator<Item = (&'a str, impl Iterator<Item = Record<'a>>)>,
    ) -> BTreeSet<&'a str> {
        let mut topics = BTreeSet::new();
        for (topic, mut run) in runs {
            if run.any(|record| record.value.is_some() || self.settings.truncates_for(&record))
                || self.settings_by_table.of_topic(topic).deletes()
            {
                topics.insert(topic);
            }
        }
        topics
    }

    pub(crate) async fn route<'a>(&self, records: &Records<'a>) -> Result<Routing<'a>, Fault> {
        let mut routing = Routing::default();
        let topics = self.topics(records.topic_runs());
        for topic in topics {
            match self.settings.table_for(topic) {
                Ok(table) => self
                    .target(&table, records)
                    .await
                    .map_err(|fault| self.settings_by_table.of(&table).place(fault))?
                    .into_iter()
                    .for_each(|it| routing.add(topic, it)),
                // Every record of a source topic would be as bad.
                Err(fault) if self.tables.lock().unwrap().source_topics.contains(topic) => {
                    return Err(fault);
                }
                Err(fault) => _ = routing.unnameable.insert(topic, fault.message),
            }
        }
        Ok(routing)
    }
}

pub(crate) fn missing(table: &str) -> Fault {
    Fault::setting(
        SETTING,
        format!(
            "there is no table {table}; create it, correct the name, or set `create_table: true`"
        ),
    )
}
