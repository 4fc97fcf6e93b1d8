//! The hub's `HF_*` variables, read as Python's `huggingface_hub` reads them.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::read_text;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the hub and its cache are, and how long to wait for it.
#[derive(Clone)]
pub struct HubSettings {
    /// The hub's address.
    pub endpoint: String,
    /// The folder that holds `models--OWNER--REPO`.
    pub cache: PathBuf,
    /// Sent to the endpoint's host, and never to another.
    pub token: Option<String>,
    /// Use only the cache.
    pub offline: bool,
    /// How long the hub may stay silent when asked for a repository's files.
    pub listing_timeout: Duration,
    /// How long a download may stay silent before it counts as stalled.
    pub download_timeout: Duration,
    /// The pause before the first retry; each later one doubles it.
    pub retry_delay: Duration,
}

impl HubSettings {
    /// The settings that this process's environment gives.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// The settings that these environment variables would give.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Self {
        let value = |name| lookup(name).filter(|value| !value.is_empty());
        let text = |name| value(name).map(|value| value.to_string_lossy().trim().to_owned());
        let flag =
            |name| text(name).is_some_and(|on| matches!(&*on.to_lowercase(), "1" | "on" | "yes" | "true"));
        let timeout = |name| {
            let seconds =
                text(name).and_then(|text| text.parse::<f64>().ok()).filter(|&seconds| seconds > 0.0);
            seconds.map_or(DEFAULT_TIMEOUT, |seconds| {
                Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
            })
        };
        let user_home = std::env::home_dir().unwrap_or_default();
        let path = |name| {
            let path = PathBuf::from(value(name)?);
            Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user_home.join(rest)))
        };

        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let saved_token = || read_text(path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok();
        let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token);
        let token = token.map(|token| token.trim().to_owned());
        Self {
            endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            token: token.filter(|token| !token.is_empty() && !flag("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            offline: flag(value("HF_HUB_OFFLINE").map_or("TRANSFORMERS_OFFLINE", |_| "HF_HUB_OFFLINE")),
            listing_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
            retry_delay: Duration::from_millis(500),
        }
    }
}

/// Leaves out the token.
impl fmt::Debug for HubSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HubSettings")
            .field("endpoint", &self.endpoint)
            .field("cache", &self.cache)
            .field("offline", &self.offline)
            .finish_non_exhaustive()
    }
}
