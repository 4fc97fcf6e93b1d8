//! Finds a model's chat templates.

use chaski_formats::ModelFiles;
use serde_json::Value;

use crate::Result;

/// The source of the template with this name, which is "default" for the usual one.
pub(crate) fn source(files: &ModelFiles, name: &str) -> Result<Option<String>> {
    let (key, file) = match name {
        "default" => ("tokenizer.chat_template".to_owned(), "chat_template.jinja".to_owned()),
        _ => (format!("tokenizer.chat_template.{name}"), format!("additional_chat_templates/{name}.jinja")),
    };
    let mut source = files.metadata().get::<String>(&key)?.or(files.text_file(&file)?);
    for config in ["tokenizer_config.json", "chat_template.json"] {
        if source.is_none() {
            source = files.json_file(config)?.and_then(|config| in_config(&config["chat_template"], name));
        }
    }
    Ok(source.filter(|source| !source.trim().is_empty()))
}

/// Older folders hold one template as a string, or several in a list.
fn in_config(templates: &Value, name: &str) -> Option<String> {
    let template = match templates {
        Value::Array(list) => &list.iter().find(|entry| entry["name"] == name)?["template"],
        only => (name == "default").then_some(only)?,
    };
    template.as_str().map(str::to_owned)
}
