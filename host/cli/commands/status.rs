//! `headrace status`: what a running host's connectors are doing.

use std::io::{Write, stdout};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use headrace_http::{Login, Tls, address, said_by, unreachable};
use indicatif::DecimalBytes;
use reqwest::StatusCode;
use secrecy::SecretString;

use crate::{Exit, table, terminal};
use headrace_config::Invalid;
use headrace_server::overview::{ConnectorOverview, Overview};

/// The rate is measured over this time.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// The host to ask
    #[arg(long, default_value = "http://127.0.0.1:8083")]
    url: String,
    /// The host's token, if it has one
    #[arg(long, env = "HEADRACE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print the host's whole answer, as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Options { url, token, json }: Options) -> anyhow::Result<Exit> {
    let (url, mut login) = (
        if url.contains("://") {
            url
        } else {
            format!("http://{url}")
        },
        Login::None,
    );
    let mut url = address(&url, &mut login)
        .ok_or_else(|| Invalid("--url takes an address such as http://127.0.0.1:8083".into()))?;
    url.set_path(&format!(
        "{}/status",
        url.path().trim_end_matches('/').trim_end_matches("/ui")
    ));
    let login = login.overridden(None, None, token.map(SecretString::from).as_ref());
    let client = Tls::default().client("".as_ref(), Duration::from_secs(10))?;
    let ask = async || {
        let response = login.sign(client.get(url.clone())).send().await;
        let response = response
            .map_err(|error| said_by(&url, unreachable(error)))
            .context("is a host running there? See --url")?;
        if response.status() == StatusCode::UNAUTHORIZED {
            bail!("the host wants its token; give it with --token or HEADRACE_TOKEN");
        }
        let stranger = format!(
            "{url} answered {}, and not as Headrace does",
            response.status()
        );
        response.json::<Overview>().await.ok().context(stranger)
    };
    let before = ask().await?;
    if json {
        writeln!(stdout(), "{}", serde_json::to_string_pretty(&before)?)?;
        return Ok(Exit::Done);
    }
    tokio::time::sleep(INTERVAL).await;
    show(&before, &ask().await?)?;
    Ok(Exit::Done)
}

fn show(before: &Overview, now: &Overview) -> std::io::Result<()> {
    let row = |it: &ConnectorOverview| {
        let earlier = before
            .connectors
            .iter()
            .find(|earlier| earlier.name == it.name)
            .map_or(0, |it| it.read);
        let rate = it.read.saturating_sub(earlier) * 1000 / now.at.saturating_sub(before.at).max(1);
        let numbers = [Some(rate), it.lag, Some(it.written), Some(it.dead_lettered)];
        let mut numbers =
            numbers.map(|number| number.map_or("-".into(), |number| number.to_string()));
        if let Some(bytes) = it.source.lag_bytes {
            numbers[1] = DecimalBytes(bytes).to_string();
        }
        [it.name.clone(), it.state.clone()]
            .into_iter()
            .chain(numbers)
            .collect()
    };
    table::print(
        &[
            "CONNECTOR",
            "STATE",
            "RECORDS/S",
            "LAG",
            "WRITTEN",
            "DEAD LETTERS",
        ],
        now.connectors.iter().map(row),
    )?;
    for ConnectorOverview {
        name,
        state,
        error,
        last_error,
        refused_edit,
        source,
        ..
    } in &now.connectors
    {
        let past = last_error.as_ref().map(|last| {
            let at = jiff::Timestamp::try_from(
                SystemTime::UNIX_EPOCH + Duration::from_secs(last.at / 1000),
            );
            format!(
                "last had an error at {}: {}",
                at.unwrap_or_default(),
                last.message
            )
        });
        let present = error.as_ref().map(|error| format!("is {state}: {error}"));
        let edit = refused_edit
            .as_ref()
            .map(|why| format!("runs as it was before an edit: {why}"));
        let snapshot = source.snapshot.map(|it| {
            let (read, all) = (it.rows_read, it.rows_read + it.rows_left);
            format!(
                "is taking a snapshot: {read} of about {all} rows, with {} of its tables to go",
                it.tables_left
            )
        });
        let retained = source
            .retained_bytes
            .map(|bytes| format!("keeps {} of WAL on its source", DecimalBytes(bytes)));
        for remark in present
            .or(past)
            .into_iter()
            .chain(edit)
            .chain(snapshot)
            .chain(retained)
        {
            writeln!(
                stdout(),
                "\n{}",
                terminal::plain(&format!("{name} {remark}"))
            )?;
        }
    }
    Ok(())
}
