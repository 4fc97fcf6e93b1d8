//! What every route shares: the guard, JSON in and out, streams and the OpenAPI document.

mod body;
mod connections;
mod guard;
mod openapi;
mod page;
mod routes;
mod stream;

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{Router, routing};

pub use self::body::named_errors;
pub use self::connections::serve;
pub use self::guard::Guard;
pub use self::routes::{Answer, Routes};
pub use self::stream::{Encoder, Frames, respond};
use crate::app::App;
use crate::error::{ApiError, Dialect, ErrorKind};
use crate::{metrics, protocols};

pub fn router(app: Arc<App>) -> Router {
    let routes = protocols::routes();
    let router = if app.has_page { page::add_to(routes.into_router()) } else { routes.into_router() };
    router
        .route("/metrics", routing::get(metrics::scrape))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(app.clone(), guard::admit))
        .layer(from_fn_with_state(app.clone(), count))
        .with_state(app)
}

async fn no_route(uri: Uri) -> Response {
    ApiError::no_route(uri.path()).response(Dialect::of(uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> Response {
    let message = format!("{} does not take {method}", uri.path());
    ApiError::new(ErrorKind::WrongMethod, message).response(Dialect::of(uri.path()))
}

async fn count(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    // The route's pattern, unlike the path, holds nothing of the caller's.
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let (route, status) = (route.as_ref().map_or("other", MatchedPath::as_str), response.status());
    tracing::debug!("{route}: {status}");
    app.metrics.count_request(route, status.as_u16());
    response
}
