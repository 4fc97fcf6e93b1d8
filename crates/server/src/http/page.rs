//! The chat page's files, which live in the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// The page may load its own files and call its own server, and may not turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => {
        &[
            ("/", include_str!("../../page/index.html")),
            $((concat!("/page/", $name), include_str!(concat!("../../page/", $name)))),*
        ]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "app.js",
    "dom.js",
    "highlight.js",
    "icon.svg",
    "layout.css",
    "markdown.js",
    "message.js",
    "messages.css",
    "store.js"
];

pub fn serves(path: &str) -> bool {
    FILES.iter().any(|&(address, _)| address == path)
}

pub fn add_to<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    FILES.iter().fold(router, |router, &(path, text)| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(move || async move { (headers, text) }))
    })
}
