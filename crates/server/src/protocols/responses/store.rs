//! The responses that `previous_response_id` can name. They live in memory, and the oldest go first.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chaski::Message;

use super::reply::Response;
use crate::error::{ApiError, Result};
use crate::limits::{STORED_BYTES, STORED_RESPONSES};

pub(super) struct Stored {
    pub response: Response,
    /// The whole conversation, this response included, without instructions.
    pub history: Vec<Message>,
    scope: String,
    bytes: usize,
}

#[derive(Default)]
pub struct ResponseStore(Mutex<VecDeque<Arc<Stored>>>);

impl ResponseStore {
    pub(super) fn insert(&self, scope: &str, response: Response, history: Vec<Message>) {
        let size = |message: &Message| {
            let calls =
                message.tool_calls.iter().map(|call| call.name.len() + call.arguments.to_string().len());
            let reasoning = message.reasoning.as_ref().map_or(0, String::len);
            size_of::<Message>() + message.content.len() + reasoning + calls.sum::<usize>()
        };
        let bytes = history.iter().map(size).sum::<usize>() + serde_json::json!(response).to_string().len();
        let mut entries = self.entries();
        entries.push_back(Arc::new(Stored { response, history, scope: scope.to_owned(), bytes }));
        let mut total: usize = entries.iter().map(|entry| entry.bytes).sum();
        while entries.len() > STORED_RESPONSES || total > STORED_BYTES {
            total -= entries.pop_front().map_or(0, |entry| entry.bytes);
        }
    }

    pub(super) fn get(&self, scope: &str, id: &str) -> Result<Arc<Stored>> {
        let found =
            self.entries().iter().find(|entry| entry.response.id == id && entry.scope == scope).cloned();
        found.ok_or_else(|| ApiError::not_found(format!("the response {id:?} is not stored, or no longer")))
    }

    pub(super) fn remove(&self, scope: &str, id: &str) -> Result<()> {
        let stored = self.get(scope, id)?;
        self.entries().retain(|entry| !Arc::ptr_eq(entry, &stored));
        Ok(())
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Arc<Stored>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
