//! Runs a connector whose source has tasks: it prepares the source, and then runs those and the
//! monitor.

use std::sync::Arc;

use headrace_core::{Fault, RunUntil, SourceConnector, TaskContext};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::lag::watch_lag;
use crate::task::Task;
use crate::{Pipeline, Status};

/// Runs until `stop`, or until the end that `until` names. Then it drains, commits and disconnects.
pub async fn run(
    source: Arc<dyn SourceConnector>,
    pipeline: Arc<Pipeline>,
    status: Arc<Status>,
    until: RunUntil,
    stop: &CancellationToken,
) {
    let stop = stop.child_token();
    let retry = pipeline.errors.retry;
    let _reservation = pipeline.budget.reserve_tasks(source.task_count());
    status.show_totals_of(&pipeline.metrics);
    let mut reporter = status.reporter(retry);
    let mut tasks = JoinSet::new();

    let work = async {
        // A host that cannot work must start no task, or it would take splits from the hosts that
        // can.
        while let Err(fault) = status
            .report_wait("the start", source.prepare(&*pipeline.sink, until))
            .await
        {
            sleep(reporter.fault(fault)).await;
        }
        for number in 0..source.task_count() {
            let context = TaskContext {
                number,
                destination: pipeline.sink.destination(),
                letter_history: pipeline.errors.letter_history.clone(),
                budget: pipeline.budget.clone(),
                stop: stop.clone(),
            };
            let reporter = status.reporter(retry);
            let task = Task {
                source: source.clone(),
                context,
                pipeline: pipeline.clone(),
                status: status.clone(),
                reporter,
            };
            tasks.spawn(run_task(task));
        }
        // From here on the tasks report the connector's state.
        reporter.clear();
        tokio::select! {
            biased;
            () = source.backlog_settled(), if until == RunUntil::EndOfBacklog => None,
            // Before a stop, a task ends only by a panic.
            ended = tasks.join_next() => ended.and_then(|ended| ended.map_err(Fault::from).flatten().err()),
        }
    };
    let panic = tokio::select! {
        biased;
        () = stop.cancelled() => None,
        panic = work => panic,
        never = watch_lag(&*source, &pipeline.budget, &status, retry) => match never {},
    };
    if let Some(panic) = panic {
        reporter.fault(panic);
        stop.cancelled().await;
    }
    stop.cancel();
    while tasks.join_next().await.is_some() {}
    pipeline.sink.close().await;
}

/// A source's client may block, and Tokio has only so many threads that may, so each task gets its
/// own.
async fn run_task(task: Task) -> Result<(), Fault> {
    if !task.pipeline.budget.uses_threads() {
        task.run().await;
        return Ok(());
    }
    let runtime = Handle::current();
    let (done, ended) = oneshot::channel();
    let thread = std::thread::Builder::new()
        .name("headrace-task".into())
        .spawn(move || {
            runtime.block_on(task.run());
            _ = done.send(());
        });
    thread.map_err(|error| Fault::setting("tasks", format!("cannot start a thread: {error}")))?;
    ended.await.map_err(|_| {
        Fault::operator("a fault in Headrace itself, worth reporting: a task panicked")
    })
}
