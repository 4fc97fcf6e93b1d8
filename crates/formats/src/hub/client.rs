//! The hub's HTTP interface.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

use super::listing::{Commit, Listing, RemoteFile};
use crate::{Error, HubSettings};

pub(super) type Response = ureq::http::Response<ureq::Body>;

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');
/// Longer timeouts mean "for ever", and the longest would overflow a deadline.
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
/// A page lists 1000 files, and the hub allows a repository 100,000.
const MAX_PAGES: usize = 200;
const MAX_JSON_BYTES: u64 = 64 << 20;

/// Why one request failed.
pub(super) enum Failure {
    /// Trying again may help.
    Passing(String),
    /// It will not.
    Lasting(String),
    /// The fault is in the cache, not the hub.
    Local(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

pub(super) struct Client<'a> {
    agent: ureq::Agent,
    pub settings: &'a HubSettings,
    repo: &'a str,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a HubSettings, repo: &'a str) -> Self {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with just a C compiler"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .user_agent(concat!("chaski/", env!("CARGO_PKG_VERSION")));
        Self { agent: config.build().into(), settings, repo }
    }

    /// The files on the repository's main branch, with one retry.
    pub fn listing(&self) -> Result<Listing, Failure> {
        self.try_listing().or_else(|failure| match failure {
            Failure::Passing(_) => {
                std::thread::sleep(self.settings.retry_delay);
                self.try_listing()
            }
            _ => Err(failure),
        })
    }

    fn try_listing(&self) -> Result<Listing, Failure> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let (revision, _) = self.json::<Revision>("revision/main")?;
        let commit =
            Commit::parse(&revision.sha).ok_or_else(|| self.unreadable("a commit that is not a hash"))?;
        let mut files = BTreeMap::new();
        let mut query = "recursive=true".to_owned();
        for _ in 0..MAX_PAGES {
            let (page, next) = self.json::<Vec<TreeEntry>>(&format!("tree/{}?{query}", commit.as_str()))?;
            files.extend(page.into_iter().filter(|entry| entry.r#type == "file").map(TreeEntry::into_file));
            match next {
                Some(next) => query = next,
                None => return Ok(Listing { commit, files }),
            }
        }
        Err(self.unreadable("a list of files that does not end"))
    }

    /// An API route's answer, and the query that gives its next page.
    fn json<T: DeserializeOwned>(&self, route: &str) -> Result<(T, Option<String>), Failure> {
        let path = format!("api/models/{}/{route}", self.repo);
        let mut response = self.get(&path, None, self.settings.listing_timeout)?;
        if !response.status().is_success() {
            return Err(self.refusal(&response, "such model"));
        }
        // Only the link's query is used: mirrors pass on links to another host.
        let next = header(&response, "link").and_then(|links| {
            let link = links.split(',').find(|link| link.contains("rel=\"next\""))?;
            Some(link.split_once('>')?.0.split_once('?')?.1.to_owned())
        });
        let body = response.body_mut().with_config().limit(MAX_JSON_BYTES).read_to_vec();
        let value = serde_json::from_slice(&body.map_err(|error| self.unreachable(error))?);
        Ok((value.map_err(|_| self.unreadable("something other than the hub's JSON"))?, next))
    }

    /// Asks for a file from byte `start` on. The response may have any status.
    pub fn file(&self, commit: &Commit, path: &str, start: u64) -> Result<Response, Failure> {
        let path = format!(
            "{}/resolve/{}/{}",
            self.repo,
            commit.as_str(),
            utf8_percent_encode(path, ESCAPED_IN_PATH)
        );
        self.get(&path, (start > 0).then_some(start), self.settings.download_timeout)
    }

    fn get(&self, path: &str, start: Option<u64>, timeout: Duration) -> Result<Response, Failure> {
        let mut request =
            self.agent.get(format!("{}/{path}", self.endpoint())).header("accept-encoding", "identity");
        if let Some(token) = &self.settings.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if let Some(start) = start {
            request = request.header("range", format!("bytes={start}-"));
        }
        let timeout = Some(timeout.min(MAX_TIMEOUT));
        let config = request.config().timeout_resolve(timeout).timeout_connect(timeout);
        let request = config.timeout_per_read(timeout).timeout_per_write(timeout).build();
        request.call().map_err(|error| self.unreachable(error))
    }

    /// What an unsuccessful status means when asking for `what`.
    pub fn refusal(&self, response: &Response, what: &str) -> Failure {
        let (hub, status) = (self.hub(), response.status());
        let remedy = match self.settings.token {
            Some(_) => "check that HF_TOKEN, or the saved token, gives access",
            None => "set HF_TOKEN",
        };
        match status.as_u16() {
            408 | 429 | 500.. => Failure::Passing(format!("{hub} answered {status}")),
            _ if header(response, "x-error-code") == Some("GatedRepo") => Failure::Lasting(format!(
                "{hub} keeps it gated; accept its terms on its page there and {remedy}"
            )),
            403 => {
                Failure::Lasting(format!("{hub} refuses access to it; if it is private or gated, {remedy}"))
            }
            // The hub does not tell strangers whether a private model exists.
            401 | 404 => Failure::Lasting(format!("{hub} has no {what}; if it is private, {remedy}")),
            _ => Failure::Lasting(format!("{hub} answered {status}")),
        }
    }

    pub fn unreachable(&self, error: ureq::Error) -> Failure {
        let hub = self.hub();
        match error {
            ureq::Error::Timeout(_) => Failure::Passing(format!("{hub} stopped answering")),
            ureq::Error::Io(error) => Failure::Passing(format!("the connection to {hub} failed ({error})")),
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => Failure::Lasting(format!(
                "no request to {hub} can be made ({error}); check HF_ENDPOINT and HF_TOKEN"
            )),
            _ => Failure::Passing(format!("the connection to {hub} failed ({error})")),
        }
    }

    fn unreadable(&self, what: &str) -> Failure {
        Failure::Lasting(format!("{} answered with {what}", self.hub()))
    }

    fn endpoint(&self) -> &str {
        self.settings.endpoint.trim_end_matches('/')
    }

    /// The endpoint for messages, without any password in it.
    fn hub(&self) -> &str {
        self.endpoint().rsplit_once('@').map_or(self.endpoint(), |(_, host)| host)
    }
}

pub(super) fn header<'r>(response: &'r Response, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TreeEntry {
    r#type: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LfsEntry>,
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct LfsEntry {
    oid: String,
    size: u64,
}

impl TreeEntry {
    fn into_file(self) -> (String, RemoteFile) {
        let (lfs_sha256, lfs_size) = self.lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
        let size = lfs_size.unwrap_or(self.size);
        (self.path, RemoteFile { size, blob_id: self.oid, lfs_sha256, lfs_size, xet_hash: self.xet_hash })
    }
}
