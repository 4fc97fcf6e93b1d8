//! Turns a line into a request for one of the server's routes.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::input::Line;
use super::output::Origin;

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";
const EMBEDDINGS: &str = "/v1/embeddings";
const RERANK: &str = "/v1/rerank";
const ROUTES: [&str; 6] = [CHAT, COMPLETIONS, EMBEDDINGS, RERANK, "/v1/responses", "/v1/messages"];

/// The route of a line that names none, by a field that it has.
const IMPLIED: [(&str, &str); 4] =
    [("messages", CHAT), ("prompt", COMPLETIONS), ("input", EMBEDDINGS), ("query", RERANK)];

/// The fields that decide which prompts can share a cached prefix, in the order that they act.
const PREFIX: [&str; 8] = ["model", "lora", "tools", "system", "instructions", "messages", "prompt", "input"];

pub struct Request {
    pub route: &'static str,
    pub body: String,
    /// Sorting by this puts prompts that start alike side by side.
    pub prefix: String,
}

/// Without `has_limit`, a bare prompt is continued to its end, not for the 16 tokens of its route.
pub fn parse(line: &Line, has_limit: bool) -> (Origin, Result<Request>) {
    let custom_id = custom_id(line).unwrap_or("null").to_owned();
    let origin = Origin { line: line.number, digest: line.digest(), custom_id };
    let request = fields(line).and_then(|mut fields| {
        fields.shift_remove("custom_id");
        let is_wrapped = is_wrapped(&fields);
        let (route, mut body) = if is_wrapped { unwrap(fields)? } else { (implied_route(&fields)?, fields) };
        if route == COMPLETIONS && !is_wrapped && !has_limit {
            body.entry("n_predict").or_insert((-1).into());
        }
        // A line holds the whole reply, which is the same either way.
        body.shift_remove("stream");
        let prefix = PREFIX.iter().filter_map(|&name| body.get(name)).map(Value::to_string).collect();
        Ok(Request { route, prefix, body: Value::Object(body).to_string() })
    });
    (origin, request)
}

/// It is not parsed, which would round a long number.
fn custom_id(line: &Line) -> Option<&str> {
    let mut fields: HashMap<String, &RawValue> = serde_json::from_str(line.text.as_ref().ok()?).ok()?;
    fields.remove("custom_id").map(RawValue::get)
}

/// Whether a line is in OpenAI's batch format. A bare one may have a `url` or a `body` among its own data.
fn is_wrapped(fields: &Map<String, Value>) -> bool {
    let (url, body) = (fields.get("url"), fields.get("body"));
    body.is_some_and(Value::is_object)
        || url.and_then(Value::as_str).is_some_and(|url| url.starts_with("/v1/"))
        || (url.or(body).is_some() && implied_route(fields).is_err())
}

fn fields(line: &Line) -> Result<Map<String, Value>> {
    let text = line.text.as_ref().map_err(|fault| anyhow!("{fault}"))?;
    match serde_json::from_str(text).context("the line is not valid JSON")? {
        Value::Object(fields) => Ok(fields.into_iter().filter(|(_, value)| !value.is_null()).collect()),
        _ => bail!("the line is not a JSON object"),
    }
}

/// The route and the body of a line in OpenAI's batch format.
fn unwrap(mut fields: Map<String, Value>) -> Result<(&'static str, Map<String, Value>)> {
    let is_post = |method: &Value| method.as_str().is_some_and(|name| name.eq_ignore_ascii_case("POST"));
    ensure!(fields.get("method").is_none_or(is_post), "method must be POST");
    let Some(Value::Object(body)) = fields.shift_remove("body") else { bail!("body must be a JSON object") };
    let route = match fields.get("url") {
        None => implied_route(&body)?,
        Some(url) => (ROUTES.into_iter().find(|route| url == route))
            .with_context(|| format!("url must be one of {}, not {url}", ROUTES.join(", ")))?,
    };
    Ok((route, body))
}

fn implied_route(body: &Map<String, Value>) -> Result<&'static str> {
    let found = IMPLIED.into_iter().find(|&(field, _)| body.contains_key(field));
    Ok(found.context("the line needs messages, prompt, input or query, or a url and a body")?.1)
}
