//! Accepts connections, so many at a time, and closes those whose callers fall silent.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;

use crate::Connections;

/// Serves until `stop`, and then until the open connections have had their replies.
pub async fn serve(mut listener: TcpListener, router: Router, limits: Connections, stop: impl Future) {
    let places = Arc::new(Semaphore::new(limits.most.min(Semaphore::MAX_PERMITS)));
    let service = TowerToHyperService::new(taking_turns(router, places.clone()));
    let mut protocol = http1::Builder::new();
    protocol.timer(TokioTimer::new()).header_read_timeout(limits.timeout);
    let open = GracefulShutdown::new();
    let accept = async {
        // Callers past the limit wait in the system's backlog, where they hold nothing of ours.
        while let Ok(place) = places.clone().acquire_owned().await {
            let (socket, _) = Listener::accept(&mut listener).await;
            // Without this, each token of a stream could wait for the last one's acknowledgement.
            drop(socket.set_nodelay(true));
            let mut socket = TimeoutStream::new(socket);
            socket.set_write_timeout(Some(limits.timeout));
            let connection = protocol.serve_connection(TokioIo::new(Box::pin(socket)), service.clone());
            let connection = open.watch(connection);
            tokio::spawn(async move { drop((connection.await, place)) });
        }
    };
    tokio::select! {
        _ = stop => {}
        () = accept => {}
    }
    drop(listener);
    open.shutdown().await;
}

/// While there is no place to spare, a connection closes after its reply so that another gets in.
fn taking_turns(router: Router, places: Arc<Semaphore>) -> Router {
    router.layer(map_response(move |mut response: Response| {
        if places.available_permits() == 0 {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        std::future::ready(response)
    }))
}
