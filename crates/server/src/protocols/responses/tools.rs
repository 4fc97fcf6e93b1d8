//! Functions, alone or in namespaces. A model knows no namespaces, so it sees the two names joined.

use serde::Deserialize;
use serde_json::Value;

use crate::error::{ApiError, Result};
use crate::http::named_errors;
use crate::limits;
use crate::protocols::shapes::{function_tool, required};

const JOINT: &str = "__";

#[derive(Deserialize)]
struct Tool {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
    strict: Option<bool>,
    tools: Option<Vec<Value>>,
}

impl Tool {
    fn read(tool: &Value, kind: &str) -> Result<Self> {
        if tool["type"] != kind {
            return Err(ApiError::unsupported(format!("a tool of type {}", tool["type"])));
        }
        named_errors(tool).map_err(|error| ApiError::invalid(format!("tools: {error}")))
    }
}

pub fn joined_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.to_owned(), |namespace| [namespace, JOINT, name].concat())
}

/// The namespace and the name that the caller gave the function which the model knows as `joined`.
pub fn split_name(tools: &[Value], joined: &str) -> (Option<String>, String) {
    let within = |namespace: &Value| {
        let prefix = namespace["name"].as_str()?;
        let name = joined.strip_prefix(prefix)?.strip_prefix(JOINT)?;
        let is_member = namespace["tools"].as_array()?.iter().any(|member| member["name"] == name);
        is_member.then(|| (Some(prefix.to_owned()), name.to_owned()))
    };
    tools.iter().find_map(within).unwrap_or_else(|| (None, joined.to_owned()))
}

/// Every function, in the form that chat templates expect.
pub fn functions(tools: &[Value]) -> Result<Vec<Value>> {
    let mut functions = Vec::new();
    for tool in tools {
        if tool["type"] != "namespace" {
            let Tool { name, description, parameters, strict, .. } = Tool::read(tool, "function")?;
            functions.push(function_tool(name, description, parameters, strict));
            continue;
        }
        let mut namespace = Tool::read(tool, "namespace")?;
        limits::check("a namespace's name in bytes", namespace.name.len(), limits::NAMESPACE_BYTES)?;
        for member in required(namespace.tools, "tools")? {
            let Tool { name, description, parameters, strict, .. } = Tool::read(&member, "function")?;
            // The namespace's description is shown once, with its first function.
            let descriptions = namespace.description.take().into_iter().chain(description);
            let description = descriptions.reduce(|first, second| format!("{first}\n\n{second}"));
            let name = joined_name(Some(&namespace.name), &name);
            functions.push(function_tool(name, description, parameters, strict));
        }
    }
    Ok(functions)
}
