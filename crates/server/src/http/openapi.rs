//! The OpenAPI document, made from the routes' types.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::stream::media_type;
use crate::app::VERSION;
use crate::error::{ApiError, Dialect};

type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy)]
pub struct Operation {
    pub method: &'static str,
    pub path: &'static str,
    pub summary: &'static str,
    pub request: Option<Describe>,
    pub reply: Describe,
}

pub fn document(operations: &[Operation]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|to| to.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = json!({"/metrics": {"get": {
        "summary": "Metrics for Prometheus",
        "responses": {"200": {"description": "OpenMetrics text"}},
    }}});
    for operation in operations {
        paths[operation.path.replace("{*", "{")][operation.method] = entry(operation, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Chaski", "version": VERSION},
        "paths": paths,
        "security": [{}, {"key": []}],
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    })
}

fn entry(operation: &Operation, schemas: &mut SchemaGenerator) -> Value {
    let dialect = Dialect::of(operation.path);
    let error = ApiError::invalid("what is wrong").body(dialect);
    let mut entry = json!({
        "summary": operation.summary,
        "responses": {
            "200": {
                "description": "The reply, or a stream of events if that was asked for",
                "content": {"application/json": {"schema": (operation.reply)(schemas)}},
            },
            "default": {"description": "An error", "content": {"application/json": {"example": error}}},
        },
    });
    if let Some(request) = operation.request {
        let request = request(schemas);
        if has_stream_field(&request, schemas) && !operation.path.ends_with("/render") {
            entry["responses"]["200"]["content"][media_type(dialect)] = json!({});
        }
        entry["requestBody"] =
            json!({"required": true, "content": {"application/json": {"schema": request}}});
    }
    if let Some((_, name)) = operation.path.split_once('{') {
        let name = name.trim_matches(['*', '}']);
        entry["parameters"] =
            json!([{"name": name, "in": "path", "required": true, "schema": {"type": "string"}}]);
    }
    entry
}

fn has_stream_field(request: &Schema, schemas: &SchemaGenerator) -> bool {
    let name = request.get("$ref").and_then(Value::as_str).and_then(|path| path.rsplit('/').next());
    let definition = name.and_then(|name| schemas.definitions().get(name));
    definition.is_some_and(|definition| !definition["properties"]["stream"].is_null())
}
