//! Options by name, as other languages give them. `docs/options.md` lists the names.
//!
//! ```no_run
//! use chaski::options::Options;
//! use chaski::{Engine, Model};
//!
//! let mut options = Options::from_json(r#"{"temperature": 0.2, "stop": "\n"}"#)?;
//! let model = Model::load("model.gguf")?;
//! let request = options.request(&model, "Once".into())?;
//! options.finish()?;
//! Engine::new(&model)?.generate(request)?;
//! # Ok::<(), chaski::Error>(())
//! ```

mod requests;
mod sampling;
mod setup;
mod training;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Named values, from which each method reads the ones that it knows. Null counts as absent.
#[derive(Clone, Debug, Default)]
pub struct Options {
    values: Map<String, Value>,
    /// The names that have been looked for.
    known: BTreeSet<&'static str>,
}

fn invalid(name: &str, cause: impl Display) -> Error {
    Error::InvalidRequest(format!("the option \"{name}\" is not valid: {cause}"))
}

impl Options {
    /// These values.
    pub fn new(values: Map<String, Value>) -> Self {
        Self { values, known: BTreeSet::new() }
    }

    /// The fields of a JSON object.
    pub fn from_json(json: &str) -> Result<Self> {
        let refuse = |error| Error::InvalidRequest(format!("the options are not a JSON object: {error}"));
        serde_json::from_str(json.trim_start_matches('\u{feff}')).map(Self::new).map_err(refuse)
    }

    /// Adds a value, or replaces it.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.values.insert(name.to_owned(), value.into());
    }

    /// One value, whose name then counts as known.
    pub fn get<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.known.insert(name);
        let value = self.values.get(name).filter(|value| !value.is_null());
        value.map(T::deserialize).transpose().map_err(|error| invalid(name, error))
    }

    /// Refuses any name that has not been looked for, so that a misspelling is never passed over.
    pub fn finish(self) -> Result<()> {
        let Some(name) = self.values.keys().find(|name| !self.known.contains(name.as_str())) else {
            return Ok(());
        };
        let known = Vec::from_iter(self.known).join(", ");
        Err(Error::InvalidRequest(format!("there is no option \"{name}\" here; there are {known}")))
    }

    /// Puts a value in the place of its default.
    fn read<T: DeserializeOwned>(&mut self, name: &'static str, place: &mut T) -> Result<()> {
        self.get(name)?.into_iter().for_each(|value| *place = value);
        Ok(())
    }

    fn parsed<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.get::<String>(name)?.map(|text| text.parse()).transpose().map_err(|error| invalid(name, error))
    }

    /// A list of texts, or one alone.
    fn texts(&mut self, name: &'static str) -> Result<Option<Vec<String>>> {
        self.get(name).map(|text: Option<String>| text.map(|text| vec![text])).or_else(|_| self.get(name))
    }

    /// The choice that a text names, in any case.
    fn choice<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.get::<String>(name)? else { return Ok(None) };
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&given));
        found.map(|&(_, choice)| Some(choice)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            invalid(name, format_args!("\"{given}\" is not one of {}", words.join(", ")))
        })
    }
}
