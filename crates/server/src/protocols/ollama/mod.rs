//! Ollama's routes for running models. Those that fetch or change models are left out on purpose.

mod embed;
mod library;
mod reply;
mod request;

use crate::http::Routes;

pub fn register(routes: &mut Routes) {
    routes.post(&["/api/chat"], "Ollama: reply to a chat", request::chat);
    routes.post(&["/api/generate"], "Ollama: reply to a prompt", request::generate);
    routes.post(&["/api/embed"], "Ollama: embed texts", embed::several);
    routes.post(&["/api/embeddings"], "Ollama: embed one text, without normalising", embed::one);
    routes.get(&["/api/tags"], "Ollama: list the models", library::tags);
    routes.get(&["/api/ps"], "Ollama: list the loaded models", library::loaded);
    routes.post(&["/api/show"], "Ollama: describe a model", library::show);
    routes.get(&["/api/version"], "Ollama: the version of its protocol that is spoken", library::version);
}
