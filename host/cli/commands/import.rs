//! `headrace import`: a connector file from the config of Kafka Connect.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use headrace_kafka_connect::{Access, Class, Config, MAX_BYTES, translate};
use url::Url;

use crate::Exit;
use headrace_config::Invalid;

fn read(path: &Path) -> Result<Vec<u8>, Invalid> {
    let opened: std::io::Result<Box<dyn Read>> = match path.to_str() {
        Some("-") => Ok(Box::new(std::io::stdin())),
        _ => std::fs::File::open(path).map(|file| Box::new(file) as _),
    };
    let mut bytes = Vec::new();
    match opened.and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Ok(..=MAX_BYTES) => Ok(bytes),
        Ok(_) => Err(Invalid::new(
            path,
            None,
            format!("a config is at most {} MiB", MAX_BYTES >> 20),
        )),
        Err(error) => Err(Invalid::new(path, None, format!("cannot read it: {error}"))),
    }
}

pub fn read_worker(path: &Path) -> Result<Config, Invalid> {
    let worker =
        Config::from_properties(&read(path)?).map_err(|why| Invalid::new(path, None, why))?;
    if !worker.0.contains_key("bootstrap.servers") {
        return Err(Invalid::new(
            path,
            None,
            "these are not a worker's properties: bootstrap.servers is missing",
        ));
    }
    Ok(worker)
}

/// All connectors of the cluster, unless the URL is that of one.
async fn fetch(mut url: Url) -> anyhow::Result<Vec<u8>> {
    let path = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches("/connectors")
        .to_owned();
    if !path.contains("/connectors/") {
        url.set_path(&format!("{path}/connectors"));
        url.set_query(Some("expand=info"));
    }
    let request = reqwest::Client::builder()
        .timeout(Duration::from_secs(30))
        .build()?
        .get(url);
    let mut reply = request
        .send()
        .await
        .and_then(|reply| reply.error_for_status())
        .map_err(|it| it.without_url())?;
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() > MAX_BYTES {
            bail!(
                "the reply is more than {} MiB; give the URL of one connector",
                MAX_BYTES >> 20
            );
        }
    }
    Ok(bytes)
}

fn choose(mut all: Vec<Config>, name: Option<String>) -> Result<Config, String> {
    let class = |config: &Config| Class::named(config.0.get("connector.class")?);
    let is_known = |config: &Config| class(config).is_some();
    let is_sink = |config: &Config| class(config).is_some_and(|class| !class.is_source());
    let names = Vec::from_iter(
        all.iter()
            .filter(|it| is_known(it))
            .filter_map(Config::name),
    )
    .join(", ");
    match &name {
        Some(name) => all.retain(|config| config.name().is_none_or(|own| own == name)),
        None if all.iter().any(is_sink) => all.retain(is_sink),
        None if all.len() > 1 => all.retain(is_known),
        None => {}
    }
    match (all.pop(), name) {
        (Some(config), name) if all.is_empty() => {
            Ok(name.as_deref().into_iter().fold(config, Config::named))
        }
        (Some(_), _) => Err(format!(
            "there are several connectors to import; choose one with --name: {names}"
        )),
        (None, _) if names.is_empty() => Err(
            "found no config of a JDBC sink, a JDBC source or a Debezium PostgreSQL source".into(),
        ),
        (None, name) => Err(format!(
            "there is no connector {}; those to import are: {names}",
            name.unwrap_or_default()
        )),
    }
}

pub async fn run(
    source: &str,
    worker: Option<&Path>,
    name: Option<String>,
) -> anyhow::Result<Exit> {
    let worker = worker.map(read_worker).transpose()?;
    let (bytes, label) = match Url::parse(source)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
    {
        Some(url) => {
            let label = url.origin().ascii_serialization();
            (
                fetch(url)
                    .await
                    .with_context(|| format!("cannot read the connectors at {label}"))?,
                label,
            )
        }
        None => (read(Path::new(source))?, source.into()),
    };
    let config = Config::all_in(&bytes).and_then(|all| choose(all, name));
    let config = config.map_err(|why| Invalid(format!("{label}: {why}")))?;
    let translation = translate(&config, worker.as_ref(), &Access::All);
    translation
        .warnings
        .iter()
        .for_each(|warning| eprintln!("warning: {warning}"));
    translation
        .errors
        .iter()
        .for_each(|error| eprintln!("error: {error}"));
    if !translation.errors.is_empty() {
        return Ok(Exit::Invalid);
    }
    std::io::stdout().write_all(translation.yaml.as_bytes())?;
    Ok(Exit::Done)
}
