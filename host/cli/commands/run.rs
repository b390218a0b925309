//! `headrace run`: connectors side by side, and the API that steers them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use futures_util::future::join_all;
use headrace_core::{Budget, RunUntil};
use headrace_kafka_connect::Access;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::import::read_worker;
use super::progress;
use crate::Exit;
use headrace_runtime::{FolderStore, Outcome, Reconciler, Supervisor};
use headrace_server::ApiSettings;

/// Less than Kubernetes allows. A task needs more only if neither its sink nor Kafka answers.
const STOP_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
pub struct Options {
    /// Connector files, or folders of them. The REST API saves into the first folder
    #[arg(default_value = "connectors", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where to serve the REST API, /ui, /metrics, /health and /ready
    #[arg(long, default_value = "127.0.0.1:8083", value_name = "ADDR", value_parser = headrace_server::address)]
    listen: SocketAddr,
    /// Stop once everything that the sources held at the start is settled
    #[arg(long)]
    exit_at_end: bool,
    /// What the REST API demands of its callers. Without one it answers only on loopback
    #[arg(long, env = "HEADRACE_TOKEN", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    token: Option<String>,
    /// A Connect worker's properties, for the brokers, security and converters of posted connectors
    #[arg(long, value_name = "FILE")]
    worker: Option<PathBuf>,
    /// Environment variables that a posted connector may read, such as DB_PASSWORD or 'SINK_*'
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_env: Vec<String>,
    /// A file or folder that a posted connector may read
    #[arg(long, value_name = "PATH")]
    allow_path: Vec<PathBuf>,
}

/// Cancelled by SIGTERM or SIGINT. A second signal ends the process at once.
pub fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            if signalled.is_cancelled() {
                std::process::exit(Exit::Failed as i32);
            }
            tracing::info!("finishing the batches in flight; a second signal stops at once");
            signalled.cancel();
        }
    });
    Ok(stop)
}

/// Each of Kafka's clients takes a dozen descriptors, and the usual soft limit is 1,024. Returns
/// the limit.
fn raise_descriptor_limit() -> nix::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard))
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let Options {
        paths,
        listen,
        exit_at_end,
        token,
        worker,
        allow_env,
        allow_path,
    } = options;
    let stop = stop_on_signal()?;
    let descriptors = raise_descriptor_limit()?;
    let until = if exit_at_end {
        RunUntil::EndOfBacklog
    } else {
        RunUntil::Stopped
    };
    let supervisor = Supervisor::new(until, Budget::for_this_machine(), stop.clone());
    let reconciler = Reconciler::new(Box::new(FolderStore::open(paths)?), supervisor.clone());
    let api = ApiSettings {
        worker: worker.as_deref().map(read_worker).transpose()?,
        access: Access::Only {
            variables: allow_env,
            paths: allow_path,
        },
        token: token.map(Into::into),
    };
    let listener = headrace_server::listen(listen).await?;
    let outcomes = reconciler.start()?;
    let server = headrace_server::serve(listener, descriptors, reconciler.clone(), api)?;
    let progress = exit_at_end.then(|| tokio::spawn(progress::show(supervisor.clone())));
    if !exit_at_end {
        tokio::spawn(reconciler.follow());
    }
    if outcomes.is_empty() && !exit_at_end {
        tracing::warn!("found no connector file yet");
    }
    let work = async {
        let exits = Vec::from_iter(join_all(outcomes).await.into_iter().map(
            |outcome| match outcome {
                Ok(Outcome::Done) => Exit::Done,
                Ok(Outcome::Invalid) => Exit::Invalid,
                Ok(Outcome::Failed) | Err(_) => Exit::Failed,
            },
        ));
        let serves = !exit_at_end && (exits.is_empty() || exits.contains(&Exit::Done));
        if serves {
            stop.cancelled().await;
        }
        supervisor.finish().await;
        exits
            .into_iter()
            .filter(|_| !serves)
            .max()
            .unwrap_or(Exit::Done)
    };
    let too_late = async {
        stop.cancelled().await;
        tokio::time::sleep(STOP_TIMEOUT).await;
        tracing::error!(
            "some connectors have not stopped within {}s; ending without them",
            STOP_TIMEOUT.as_secs()
        );
        Exit::Failed
    };
    let exit = tokio::select! { exit = work => exit, exit = too_late => exit };
    if let Some(progress) = progress {
        progress.abort();
        _ = progress.await;
    }
    server.finish().await;
    Ok(exit)
}
