//! One module a protocol. Each only translates to and from [`crate::generation`] and [`crate::embedding`].

mod anthropic;
mod llama;
mod ollama;
mod openai;
mod reports;
mod responses;
mod shapes;
mod status;
mod tgi;

pub use self::responses::ResponseStore;
pub use self::shapes::{TextOr, limit, refuse, whole};
use crate::http::Routes;

pub fn register(routes: &mut Routes) {
    openai::register(routes);
    responses::register(routes);
    anthropic::register(routes);
    ollama::register(routes);
    llama::register(routes);
    tgi::register(routes);
    status::register(routes);
}
