//! Whether the server is up, and which version it is.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::app::{Call, Phase, VERSION};
use crate::error::{ApiError, ErrorKind, Result};
use crate::http::Routes;

/// Holding a health check for this long lets its caller start the moment the model is ready.
const WAIT_FOR_LOAD: Duration = Duration::from_millis(800);

pub fn register(routes: &mut Routes) {
    routes.get(&["/health", "/v1/health"], "Whether the server is ready; 503 while its model loads", health);
    routes.get(&["/version"], "Chaski's version", |_| async { Ok(Version { version: VERSION }) });
}

#[derive(Serialize, JsonSchema)]
struct Health {
    status: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct Version {
    version: &'static str,
}

async fn health(call: Call) -> Result<Health> {
    let mut phase = call.app.phase.subscribe();
    match tokio::time::timeout(WAIT_FOR_LOAD, phase.wait_for(|&phase| phase == Phase::Serving)).await {
        Ok(Ok(_)) => Ok(Health { status: "ok" }),
        _ => Err(ApiError::new(ErrorKind::Unavailable, "Loading model")),
    }
}
