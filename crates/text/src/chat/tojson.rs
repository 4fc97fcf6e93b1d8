//! The `tojson` filter of transformers, which is Python's `json.dumps`.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::seal::{HIDDEN, SEAL};

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;
/// What one unit of the engine's fuel pays for.
const BYTES_PER_FUEL: usize = 64;

struct Writer<'a> {
    state: &'a State<'a, 'a>,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    text: String,
}

pub(super) fn tojson(
    state: &State,
    value: &Value,
    ensure_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let option =
        |name| options.get::<Option<Value>>(name).map(|value| value.filter(|value| !value.is_none()));
    let indent = option("indent")?.map(|indent| match indent.as_usize() {
        Some(width) => " ".repeat(width.min(MAX_INDENT)),
        None => indent.to_string(),
    });
    let (item_separator, key_separator) = match option("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let mut writer = Writer {
        state,
        ensure_ascii: option("ensure_ascii")?.or(ensure_ascii).is_some_and(|flag| flag.is_true()),
        sort_keys: option("sort_keys")?.is_some_and(|flag| flag.is_true()),
        indent,
        item_separator,
        key_separator,
        text: String::new(),
    };
    options.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.text)
}

/// JSON with a space after each comma and colon, as models are used to.
pub(crate) fn python_json(value: &serde_json::Value) -> String {
    // Strings hold no raw line breaks, so every one is part of the layout.
    let lines = format!("{value:#}");
    lines
        .lines()
        .map(str::trim_start)
        .flat_map(|line| [line, if line.ends_with(',') { " " } else { "" }])
        .collect()
}

/// A float as Python's `repr` writes it.
pub(super) fn python_float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let refuse = |cause: String| Err(Error::new(ErrorKind::InvalidOperation, cause));
        match value.kind() {
            _ if depth > MAX_DEPTH => refuse(format!("JSON is nested more than {MAX_DEPTH} deep")),
            ValueKind::None => self.write("null"),
            ValueKind::Bool => self.write(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number if value.is_integer() => self.write(&value.to_string()),
            ValueKind::Number => self.write(&python_float(f64::try_from(value.clone())?)),
            ValueKind::String => self.string(&value.to_string()),
            ValueKind::Seq | ValueKind::Iterable => {
                self.items(["[", "]"], value.try_iter()?, depth, |writer, item| {
                    writer.value(&item, depth + 1)
                })
            }
            ValueKind::Map => {
                let mut keys: Vec<Value> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                self.items(["{", "}"], keys, depth, |writer, key| {
                    writer.string(&key.to_string())?;
                    writer.write(&writer.key_separator.clone())?;
                    writer.value(&value.get_item(&key)?, depth + 1)
                })
            }
            kind => refuse(format!("a value that is {kind} cannot be written as JSON")),
        }
    }

    fn items(
        &mut self,
        [open, close]: [&str; 2],
        items: impl IntoIterator<Item = Value>,
        depth: usize,
        write_item: impl Fn(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.write(open)?;
        let mut empty = true;
        for item in items {
            if !std::mem::take(&mut empty) {
                self.write(&self.item_separator.clone())?;
            }
            self.new_line(depth + 1)?;
            write_item(self, item)?;
        }
        if !empty {
            self.new_line(depth)?;
        }
        self.write(close)
    }

    fn new_line(&mut self, depth: usize) -> Result<(), Error> {
        let Some(indent) = self.indent.clone() else { return Ok(()) };
        self.write("\n")?;
        (0..depth).try_for_each(|_| self.write(&indent))
    }

    fn string(&mut self, text: &str) -> Result<(), Error> {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return self.write(&quoted);
        }
        let escape = |c: char| match c {
            ' '..='~' | SEAL | HIDDEN => c.to_string(),
            _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        };
        self.write(&quoted.chars().map(escape).collect::<String>())
    }

    /// Pays as it goes, since a small value that shares its parts can have a vast JSON form.
    fn write(&mut self, text: &str) -> Result<(), Error> {
        self.state.consume_fuel(text.len().div_ceil(BYTES_PER_FUEL) as u64)?;
        self.text.push_str(text);
        Ok(())
    }
}
