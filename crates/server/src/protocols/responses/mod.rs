//! OpenAI's Responses.

mod reply;
mod request;
mod store;
mod tools;

use schemars::JsonSchema;
use serde::Serialize;

use self::reply::{Response, ResponseEncoder};
use self::request::ResponseRequest;
pub use self::store::ResponseStore;
use crate::app::Call;
use crate::error::Result;
use crate::http::{Answer, Routes, respond};

pub fn register(routes: &mut Routes) {
    routes.post(&["/v1/responses", "/responses"], "OpenAI: create a response", create);
    routes.get(&["/v1/responses/{id}"], "OpenAI: read a stored response", retrieve);
    routes.delete(&["/v1/responses/{id}"], "OpenAI: forget a stored response", delete);
}

async fn create(call: Call, request: ResponseRequest) -> Result<Answer<Response>> {
    let earlier = match &request.settings.previous_response_id {
        Some(id) => call.app.responses.get(&call.scope, id)?.history.clone(),
        None => Vec::new(),
    };
    let stream = request.stream == Some(true);
    let (job, settings, history) = request.translate(earlier)?;
    respond(call.clone(), job, stream, ResponseEncoder::new(call, settings, history)).await
}

async fn retrieve(call: Call) -> Result<Response> {
    Ok(call.app.responses.get(&call.scope, call.subject.as_deref().unwrap_or_default())?.response.clone())
}

#[derive(Serialize, JsonSchema)]
struct Deleted {
    id: String,
    object: &'static str,
    deleted: bool,
}

async fn delete(call: Call) -> Result<Deleted> {
    let id = call.subject.unwrap_or_default();
    call.app.responses.remove(&call.scope, &id)?;
    Ok(Deleted { id, object: "response", deleted: true })
}
