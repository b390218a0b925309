//! `/metrics`, `/health` and `/ready`.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::Context;
use axum::extract::{Request, State as Shared};
use axum::http::header::{CONTENT_TYPE, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{StatusCode, Uri};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use headrace_core::{State, Status};
use tokio::net::TcpListener;

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let first = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    first.ok_or_else(|| "give a host and a port, as in 127.0.0.1:8083 or 0.0.0.0:8083".into())
}

/// Serves in the background.
pub async fn serve(address: SocketAddr, connectors: Vec<Arc<Status>>) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address}; choose another address with --listen"))?;
    tracing::info!("serving http://{}/metrics", listener.local_addr()?);
    let mut routes = axum::Router::new()
        .route("/metrics", get(metrics))
        .route("/health", get(async || "ok\n"))
        .route("/ready", get(ready))
        .with_state(Arc::from(connectors));
    if address.ip().is_loopback() {
        routes = routes.layer(from_fn(refuse_other_sites));
    }
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

async fn metrics() -> Response {
    match prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn ready(Shared(connectors): Shared<Arc<[Arc<Status>]>>) -> (StatusCode, String) {
    let states: Vec<_> = connectors.iter().map(|status| (&status.connector, status.state())).collect();
    let is_ready = !states.iter().any(|(_, state)| matches!(state, State::Starting | State::Failed));
    let lines = states.iter().map(|(connector, state)| format!("{connector}: {}\n", state.name()));
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines.collect())
}

/// A web page can reach loopback through its visitor's browser, under a name that it points there.
async fn refuse_other_sites(request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |name: &str| {
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let origin = request.headers().get(ORIGIN).map(|origin| Uri::try_from(origin.as_bytes()));
    let is_own = origin.is_none_or(|origin| origin.is_ok_and(|origin| origin.authority() == host.as_ref()));
    if is_own && host.is_some_and(|host| is_loopback(host.host())) {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, "on loopback, only requests to a loopback name and from no other site are served\n")
        .into_response()
}
