//! The state that requests share, and one request's view of it.

use std::sync::Arc;

use ring::rand::{SystemRandom, generate};
use tokio::sync::watch;

use crate::error::{ApiError, Dialect, ErrorKind, Result};
use crate::http::Guard;
use crate::metrics::Metrics;
use crate::models::Catalog;
use crate::protocols::ResponseStore;
use crate::{Config, Connections, Defaults};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Loading,
    Serving,
    /// Requests that are still running must end now.
    Stopping,
}

pub struct App {
    pub guard: Guard,
    pub connections: Connections,
    pub catalog: Arc<Catalog>,
    pub defaults: Defaults,
    pub has_page: bool,
    pub metrics: Metrics,
    pub responses: ResponseStore,
    pub phase: watch::Sender<Phase>,
}

impl App {
    pub fn new(catalog: Arc<Catalog>, config: Config, on_network: bool) -> Self {
        Self {
            guard: Guard::new(config.access, on_network),
            connections: config.connections,
            catalog,
            defaults: config.defaults,
            has_page: !config.without_page,
            metrics: Metrics::default(),
            responses: ResponseStore::default(),
            phase: watch::Sender::new(Phase::Loading),
        }
    }

    /// Does `work`, unless the server stops first.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut phase = self.phase.subscribe();
        tokio::select! {
            biased;
            _ = phase.wait_for(|&phase| phase == Phase::Stopping) => {
                Err(ApiError::new(ErrorKind::Unavailable, "the server is shutting down"))
            }
            result = work => result,
        }
    }
}

/// A request that the guard let in.
#[derive(Clone)]
pub struct Call {
    pub app: Arc<App>,
    /// Stands for the caller's key, and separates what the server keeps for each.
    pub scope: String,
    pub dialect: Dialect,
    /// What the address names: the last part of the path, or `?model=`.
    pub subject: Option<String>,
}

/// Runs slow work away from the thread that serves every stream. A panic fails only this request.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

pub fn random_bytes<const N: usize>() -> Result<[u8; N]>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    let random = generate(&SystemRandom::new());
    random.map(|bytes| bytes.expose()).map_err(|_| ApiError::internal("the system gave no random bytes"))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
