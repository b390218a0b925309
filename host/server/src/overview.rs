//! `GET /status`: all that `headrace status` and the page show.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use headrace_core::{LetterPreview, SourceProgress};
use headrace_engine::Totals;
use serde::{Deserialize, Serialize};

use headrace_runtime::{SupervisedConnector, Supervisor};

#[derive(Deserialize, Serialize)]
pub struct Overview {
    /// Every time is in milliseconds since 1970.
    pub at: u64,
    pub connectors: Vec<ConnectorOverview>,
}

#[derive(Deserialize, Serialize)]
pub struct ConnectorOverview {
    pub name: String,
    pub state: String,
    /// Why it is waiting, is retrying or has failed.
    pub error: Option<String>,
    pub last_error: Option<PastError>,
    /// Why its file, as it is now, is not what runs.
    pub refused_edit: Option<String>,
    pub read: u64,
    pub written: u64,
    pub dropped: u64,
    pub dead_lettered: u64,
    /// `None` while it holds no partition.
    pub lag: Option<u64>,
    pub partitions: Vec<PartitionLag>,
    /// Of a PostgreSQL source. An earlier release leaves it out.
    #[serde(default)]
    pub source: SourceProgress,
    pub pool: Option<PoolOverview>,
    pub dead_letters: Vec<RecentLetter>,
}

#[derive(Deserialize, Serialize)]
pub struct PastError {
    pub at: u64,
    pub message: String,
}

#[derive(Deserialize, Serialize)]
pub struct PartitionLag {
    topic: String,
    partition: i32,
    lag: u64,
}

#[derive(Deserialize, Serialize)]
pub struct PoolOverview {
    name: String,
    active: usize,
    idle: usize,
    max: usize,
}

#[derive(Deserialize, Serialize)]
pub struct RecentLetter {
    at: u64,
    place: String,
    error: String,
    key: Option<String>,
    value: Option<String>,
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}

fn connector_overview(connector: &SupervisedConnector) -> ConnectorOverview {
    let status = &connector.status;
    let mut partitions = Vec::new();
    for (split, lag) in status.lag() {
        partitions.push(PartitionLag {
            topic: split.name.to_string(),
            partition: split.number,
            lag,
        });
    }
    let postgres = connector
        .connector()
        .and_then(|connector| connector.stores.postgres.as_ref());
    let pool = postgres
        .map(|sink| sink.pool_usage())
        .map(|usage| PoolOverview {
            name: usage.label,
            active: usage.active,
            idle: usage.idle,
            max: usage.max,
        });
    let mut dead_letters = Vec::new();
    for (
        at,
        LetterPreview {
            place,
            error,
            key,
            value,
        },
    ) in status.recent_letters()
    {
        dead_letters.push(RecentLetter {
            at: milliseconds(at),
            place,
            error,
            key,
            value,
        });
    }
    let Totals {
        read,
        written,
        dropped,
        dead_lettered,
    } = status.totals();
    ConnectorOverview {
        name: connector.spec.name.clone(),
        state: status.state().name().into(),
        error: status.fault(),
        last_error: status.last_fault().map(|(at, message)| PastError {
            at: milliseconds(at),
            message,
        }),
        refused_edit: connector.refused_edit(),
        read,
        written,
        dropped,
        dead_lettered,
        lag: partitions
            .iter()
            .map(|partition| partition.lag)
            .reduce(u64::saturating_add),
        partitions,
        source: status.progress(),
        pool,
        dead_letters,
    }
}

pub(super) async fn overview(State(supervisor): State<Arc<Supervisor>>) -> Json<Overview> {
    let connectors = supervisor
        .connectors()
        .iter()
        .map(|connector| connector_overview(connector))
        .collect();
    Json(Overview {
        at: milliseconds(SystemTime::now()),
        connectors,
    })
}
