//! Keeps out other sites' pages and callers without a key.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ring::digest::{SHA256, digest};

use super::page;
use crate::Access;
use crate::app::{App, hex};
use crate::error::{ApiError, Dialect, ErrorKind, Result};

/// Schemes that only installed programs have.
const EDITOR_SCHEMES: [&str; 5] = ["app", "file", "tauri", "vscode-file", "vscode-webview"];

/// Which key a request bore; empty on a server without keys.
#[derive(Clone, Default)]
pub struct Scope(pub String);

pub struct Guard {
    /// Comparing digests takes the same time however much of a key is right.
    key_digests: Vec<String>,
    hosts: Vec<String>,
    origins: Vec<String>,
    on_network: bool,
}

impl Guard {
    pub fn new(access: Access, on_network: bool) -> Self {
        Self {
            key_digests: access.keys.iter().map(|key| key_digest(key.as_bytes())).collect(),
            hosts: access.hosts.iter().map(|host| host_name(host).unwrap_or_else(|| host.clone())).collect(),
            origins: access
                .origins
                .iter()
                .map(|origin| origin.trim_end_matches('/').to_lowercase())
                .collect(),
            on_network,
        }
    }

    /// A page can point its own name at this machine, which only the `Host` header gives away.
    fn check_host(&self, host: &str) -> Result<()> {
        let known = host_name(host).is_some_and(|name| {
            is_local(&name) || listed(&self.hosts, &name) || (self.on_network && ip_address(&name).is_some())
        });
        if known || !self.key_digests.is_empty() {
            return Ok(());
        }
        let message =
            format!("the host {host:?} is not allowed: name it with --allow-host, or set --api-key");
        Err(ApiError::new(ErrorKind::Forbidden, message))
    }

    fn check_origin(&self, origin: &str, host: Option<&str>) -> Result<()> {
        let known = match origin.split_once("://") {
            Some(("http" | "https", site)) => {
                host.is_some_and(|host| host.eq_ignore_ascii_case(site))
                    || host_name(site).is_some_and(|name| is_local(&name))
            }
            Some((scheme, _)) => EDITOR_SCHEMES.contains(&scheme),
            None => false,
        };
        if known || listed(&self.origins, &origin.to_lowercase()) {
            return Ok(());
        }
        let message = format!("the origin {origin:?} is not allowed: name it with --allow-origin");
        Err(ApiError::new(ErrorKind::Forbidden, message))
    }

    fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let (host, origin) = (text(header::HOST), text(header::ORIGIN));
        host.as_deref().map_or(Ok(()), |host| self.check_host(host))?;
        // An image or a frame on another site's page is fetched without an origin.
        let is_embedded = headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site")
            && headers.get("sec-fetch-dest").is_some_and(|place| place != "document");
        let origin = origin.or(is_embedded.then(|| "null".into()));
        origin.map_or(Ok(()), |origin| self.check_origin(&origin, host.as_deref()))
    }

    fn scope(&self, headers: &HeaderMap) -> Result<Scope> {
        if self.key_digests.is_empty() {
            return Ok(Scope::default());
        }
        let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, key) = value.as_bytes().split_at_checked("bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"bearer ").then_some(key.trim_ascii())
        });
        let mut offered =
            bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes)).map(key_digest);
        offered.find(|digest| self.key_digests.contains(digest)).map(Scope).ok_or_else(|| {
            let message = "a valid API key is needed, as \"Authorization: Bearer KEY\" or \"x-api-key: KEY\"";
            ApiError::new(ErrorKind::Unauthorized, message)
        })
    }
}

pub async fn admit(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let dialect = Dialect::of(path);
    if let Err(error) = app.guard.check_site(request.headers()) {
        return error.response(dialect);
    }
    let origin = request.headers().get(header::ORIGIN).cloned();
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    let mut response = if request.method() == Method::OPTIONS {
        preflight(request.headers())
    } else if reads && (matches!(path, "/health" | "/v1/health") || page::serves(path)) {
        next.run(request).await
    } else {
        match app.guard.scope(request.headers()) {
            Ok(scope) => {
                request.extensions_mut().insert(scope);
                next.run(request).await
            }
            Err(error) => error.response(dialect),
        }
    };
    let headers = response.headers_mut();
    headers.extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn preflight(request: &HeaderMap) -> Response {
    let fixed = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
        (HeaderName::from_static("access-control-allow-private-network"), "true"),
    ];
    let wanted = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let allowed = wanted.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names)]);
    (StatusCode::NO_CONTENT, fixed, allowed, ()).into_response()
}

fn key_digest(key: &[u8]) -> String {
    hex(digest(&SHA256, key).as_ref())
}

fn listed(list: &[String], name: &str) -> bool {
    list.iter().any(|entry| entry == "*" || entry == name)
}

/// The name in `name[:port]`, in lower case.
fn host_name(authority: &str) -> Option<String> {
    let parsed: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(parsed.host().trim_end_matches('.').to_lowercase())
}

fn ip_address(name: &str) -> Option<IpAddr> {
    name.trim_matches(['[', ']']).parse().ok()
}

fn is_local(name: &str) -> bool {
    name == "localhost"
        || name.ends_with(".localhost")
        || ip_address(name)
            .is_some_and(|address| address.to_canonical().is_loopback() || address.is_unspecified())
}
