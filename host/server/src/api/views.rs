//! What the API shows of the host and its connectors.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State as With};
use axum::http::header::HOST;
use axum::http::{HeaderMap, StatusCode};
use headrace_engine::State;
use headrace_kafka_connect::{Class, Config, Dialect};
use serde_json::{Map, Value, json};

use super::{Api, ApiError, ApiState, NamedConnector, Reply};
use headrace_runtime::Stores;
use headrace_runtime::{ConnectorSpec, SupervisedConnector, TargetState};

/// Clients choose features by the first part.
pub(super) const VERSION: &str = concat!("4.0.0-headrace-", env!("CARGO_PKG_VERSION"));

/// The brokers are those that a posted connector would get, unless only the connectors know any.
async fn cluster_id(api: &Api) -> Option<String> {
    let mut running = api
        .reconciler
        .supervisor
        .connectors()
        .into_iter()
        .filter_map(|connector| connector.spec.definition.clone().ok());
    let running = running.find(|definition| definition.settings.source.kafka().is_some());
    let definition = match running.filter(|_| api.settings.worker.is_none()) {
        Some(definition) => definition,
        None => api
            .define(
                &super::plugins::example(Class::JdbcSink(Dialect::Confluent)),
                "".as_ref(),
            )
            .await
            .ok()?
            .into(),
    };
    Stores::new(&definition)
        .ok()?
        .kafka?
        .cluster
        .id()
        .await
        .ok()
}

/// Health checks ask for this, so it does not wait long. Slow brokers are still heard, for the next
/// request.
pub(super) async fn root(With(api): ApiState) -> Json<Value> {
    if let Ok(mut id) = api.cluster_id.clone().try_lock_owned()
        && id.is_none()
    {
        let api = api.clone();
        tokio::spawn(async move { *id = cluster_id(&api).await });
    }
    let id = tokio::time::timeout(Duration::from_secs(2), api.cluster_id.lock()).await;
    Json(json!({"version": VERSION, "commit": "unknown", "kafka_cluster_id": id.ok().as_deref()}))
}

pub(super) async fn list(
    With(api): ApiState,
    Query(query): Query<Vec<(String, String)>>,
    headers: HeaderMap,
) -> Json<Value> {
    let expansions = Vec::from_iter(
        query
            .iter()
            .filter(|(name, _)| name == "expand")
            .map(|(_, what)| what.as_str()),
    );
    let connectors = api.reconciler.supervisor.connectors();
    if expansions.is_empty() {
        return Json(
            connectors
                .iter()
                .map(|connector| connector.spec.name.clone())
                .collect(),
        );
    }
    let expanded = |connector: &SupervisedConnector| {
        let views = [
            ("info", info_of(&connector.spec)),
            ("status", status_of(connector, &headers)),
        ];
        Value::from_iter(
            views
                .into_iter()
                .filter(|(what, _)| expansions.contains(what)),
        )
    };
    Json(
        connectors
            .iter()
            .map(|connector| (connector.spec.name.clone(), expanded(connector)))
            .collect(),
    )
}

/// Of a connector that was not posted, only an outline.
pub(super) fn config_of(spec: &ConnectorSpec) -> Config {
    if let Some(posted) = &spec.posted {
        return posted.without_secrets();
    }
    let mut outline = vec![("connector.class", "headrace".to_owned())];
    if let Ok(definition) = &spec.definition
        && let Some(kafka) = definition.settings.source.kafka()
    {
        outline.push(("tasks.max", definition.settings.tasks.to_string()));
        outline.push(match &kafka.topic_pattern {
            Some(pattern) => ("topics.regex", pattern.to_string()),
            None => (
                "topics",
                Vec::from_iter(kafka.topics.iter().map(|topic| topic.as_str())).join(","),
            ),
        });
    }
    Config(
        outline
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect(),
    )
    .named(&spec.name)
}

fn task_numbers(spec: &ConnectorSpec) -> std::ops::Range<usize> {
    0..spec
        .definition
        .as_ref()
        .ok()
        .filter(|_| spec.target_state != TargetState::Stopped)
        .map_or(0, |it| it.settings.tasks.get())
}

pub(super) fn require_task(spec: &ConnectorSpec, task: usize) -> Reply<()> {
    let missing = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            format!("Task {}-{task} not found", spec.name),
        )
    };
    task_numbers(spec)
        .contains(&task)
        .then_some(())
        .ok_or_else(missing)
}

/// In Connect a source is what writes to Kafka, and a sink what reads from it.
fn type_of(spec: &ConnectorSpec) -> &'static str {
    if spec.postgres_source().is_some() {
        "source"
    } else {
        "sink"
    }
}

pub(super) fn info_of(spec: &ConnectorSpec) -> Value {
    let tasks = Vec::from_iter(
        task_numbers(spec).map(|task| json!({"connector": spec.name, "task": task})),
    );
    json!({"name": spec.name, "config": config_of(spec), "tasks": tasks, "type": type_of(spec)})
}

/// As in Connect, a fault at work is the tasks', and one in the definition is the connector's.
pub(super) fn status_of(
    SupervisedConnector { spec, status, .. }: &SupervisedConnector,
    headers: &HeaderMap,
) -> Value {
    let worker = headers.get(HOST).and_then(|host| host.to_str().ok());
    let entry = |state: &str, trace: Option<String>| {
        let mut entry = Map::from_iter([
            ("state".into(), state.into()),
            ("worker_id".into(), worker.into()),
        ]);
        entry.extend(trace.map(|trace| ("trace".into(), trace.into())));
        Value::from(entry)
    };
    let (connector, of_tasks) = match status.state() {
        State::Failed if spec.definition.is_err() => ("FAILED", "FAILED"),
        State::Failed => ("RUNNING", "FAILED"),
        State::Paused => ("PAUSED", "PAUSED"),
        State::Stopped if spec.target_state == TargetState::Stopped => ("STOPPED", "UNASSIGNED"),
        State::Stopped | State::Starting => ("RUNNING", "UNASSIGNED"),
        State::Standby | State::Running | State::Waiting | State::Retrying => {
            ("RUNNING", "RUNNING")
        }
    };
    let tasks = task_numbers(spec).map(|number| {
        let mut task = entry(of_tasks, status.fault());
        task["id"] = number.into();
        task
    });
    let connector = entry(connector, status.fault().filter(|_| connector == "FAILED"));
    json!({"name": spec.name, "connector": connector, "tasks": Vec::from_iter(tasks), "type": type_of(spec)})
}

pub(super) async fn info(NamedConnector(connector): NamedConnector) -> Json<Value> {
    Json(info_of(&connector.spec))
}

pub(super) async fn config(NamedConnector(connector): NamedConnector) -> Json<Config> {
    Json(config_of(&connector.spec))
}

pub(super) async fn status(
    NamedConnector(connector): NamedConnector,
    headers: HeaderMap,
) -> Json<Value> {
    Json(status_of(&connector, &headers))
}

pub(super) async fn tasks(NamedConnector(connector): NamedConnector) -> Json<Value> {
    let spec = &connector.spec;
    Json(
        task_numbers(spec)
            .map(|task| json!({"id": {"connector": spec.name, "task": task}, "config": config_of(spec)}))
            .collect(),
    )
}

pub(super) async fn task_status(
    NamedConnector(connector): NamedConnector,
    Path((_, task)): Path<(String, usize)>,
    headers: HeaderMap,
) -> Reply {
    require_task(&connector.spec, task)?;
    Ok(Json(status_of(&connector, &headers)["tasks"][task].take()))
}

pub(super) async fn topics(named: NamedConnector) -> Reply {
    let stores = named.stores()?;
    let topics = match (stores.kafka, stores.postgres_source) {
        (Some(source), _) => source.existing_topics().await?,
        (None, Some(source)) => source.topics().await?.0,
        (None, None) => Vec::new(),
    };
    Ok(Json(json!({&named.0.spec.name: {"topics": topics}})))
}
