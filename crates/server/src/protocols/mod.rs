//! One module a protocol. Each only translates to and from [`crate::generation`] and [`crate::embedding`].

mod anthropic;
mod llama;
mod ollama;
mod openai;
mod render;
mod reports;
mod responses;
mod shapes;
mod status;
mod tgi;

pub use self::responses::ResponseStore;
pub use self::shapes::{TextOr, limit, refuse, whole};
use crate::http::Routes;

pub fn routes() -> Routes {
    let mut routes = Routes::default();
    openai::register(&mut routes);
    responses::register(&mut routes);
    anthropic::register(&mut routes);
    ollama::register(&mut routes);
    llama::register(&mut routes);
    tgi::register(&mut routes);
    status::register(&mut routes);
    routes
}
