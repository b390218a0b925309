//! `headrace run`: connectors side by side, each failing alone.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use headrace_core::settings::Retry;
use headrace_core::{Reporter, State, Status};
use headrace_kafka::Extent;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::connector::Connector;
use crate::definition::{Definition, Invalid, load_all, stem};
use crate::{Exit, http};

/// Cancelled by SIGTERM or SIGINT. A second signal ends the process at once.
pub fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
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

pub async fn run(paths: &[PathBuf], listen: SocketAddr, exit_at_end: bool) -> anyhow::Result<Exit> {
    let host = Host {
        stop: stop_on_signal()?,
        extent: if exit_at_end { Extent::Backlog } else { Extent::Forever },
        bars: MultiProgress::new(),
    };
    let (mut statuses, mut connectors) = (Vec::<Arc<Status>>::new(), Vec::new());
    let loaded = load_all(paths)?;
    let names: Vec<_> =
        loaded.iter().filter_map(|(_, definition)| Some(definition.as_ref().ok()?.name.clone())).collect();
    for (path, definition) in loaded {
        let status = Status::new(&match &definition {
            Ok(definition) => definition.name.clone(),
            Err(_) if names.contains(&stem(&path)) => path.display().to_string(),
            Err(_) => stem(&path),
        });
        connectors.push(host.supervise(definition, status.clone(), status.reporter(Retry::default())));
        statuses.push(status);
    }
    http::serve(listen, statuses).await?;
    if connectors.is_empty() && !exit_at_end {
        tracing::warn!("found no connector file");
        host.stop.cancelled().await;
    }
    // The reporters keep an invalid connector failed for as long as any other runs.
    let (exits, _reporters): (Vec<_>, Vec<_>) = join_all(connectors).await.into_iter().unzip();
    let has_served = !exit_at_end && exits.contains(&Exit::Done);
    Ok(exits.into_iter().filter(|_| !has_served).max().unwrap_or(Exit::Done))
}

struct Host {
    stop: CancellationToken,
    extent: Extent,
    bars: MultiProgress,
}

impl Host {
    /// `loading` keeps the connector in the state `starting` while its plugins compile.
    async fn supervise(
        &self,
        definition: Result<Definition, Invalid>,
        status: Arc<Status>,
        mut loading: Reporter,
    ) -> (Exit, Reporter) {
        let connector = match async { Connector::new(&definition?).await }.await {
            Ok(connector) => connector,
            Err(invalid) => {
                tracing::error!(connector = %status.connector, "{invalid}");
                loading.well(State::Failed);
                return (Exit::Invalid, loading);
            }
        };
        let stop = self.stop.child_token();
        let mut running = pin!(connector.run(status.clone(), self.extent, &stop));
        let watch = async {
            loading.well(State::Stopped);
            match self.extent {
                Extent::Forever => std::future::pending().await,
                Extent::Backlog => {
                    tokio::select! { () = status.failed() => {}, () = self.show_progress(&connector) => {} }
                }
            }
        };
        let has_failed = tokio::select! { biased; () = &mut running => false, () = watch => true };
        if has_failed {
            stop.cancel();
            running.await;
        }
        let metrics = &connector.pipeline.metrics;
        let (read, written, dropped) = (metrics.read.get(), metrics.written.get(), metrics.dropped.get());
        tracing::info!(connector = %status.connector, read, written, dropped, dead_lettered = metrics.dead_lettered(), "finished");
        (if self.extent == Extent::Backlog && stop.is_cancelled() { Exit::Failed } else { Exit::Done }, loading)
    }

    /// Draws only on a terminal.
    async fn show_progress(&self, connector: &Connector) {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {human_pos}/{human_len} records, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        let bar = self.bars.add(bar.with_prefix(connector.pipeline.name.clone()));
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let read = connector.pipeline.metrics.read.get();
            bar.set_length(read + connector.source.backlog());
            bar.set_position(read);
        }
    }
}
