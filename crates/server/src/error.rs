//! One error type, and the shape in which each protocol's clients expect it.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// The protocol that a path belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    OpenAi,
    Anthropic,
    Ollama,
    Llama,
    Tgi,
}

impl Dialect {
    pub fn of(path: &str) -> Self {
        match path {
            "/" | "/generate" | "/generate_stream" | "/info" => Self::Tgi,
            "/chat/completions" | "/responses" | "/models" => Self::OpenAi,
            _ if path.starts_with("/v1/messages") => Self::Anthropic,
            _ if path.starts_with("/v1/") => Self::OpenAi,
            _ if path.starts_with("/api/") => Self::Ollama,
            _ => Self::Llama,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    TooLong { tokens: usize, context: usize },
    Unauthorized,
    Forbidden,
    NotFound,
    WrongMethod,
    TimedOut,
    BodyTooLarge,
    Busy,
    Internal,
    Unavailable,
}

#[derive(Clone, Debug)]
pub struct ApiError {
    pub kind: ErrorKind,
    pub message: String,
}

impl ApiError {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Refuses something that would change the output, rather than pass over it.
    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::invalid(format!("{what} is not supported"))
    }

    /// Coding agents recognise this wording, and shorten their history.
    pub fn too_long(qualifier: &str, tokens: usize, context: usize) -> Self {
        let message =
            format!("prompt is too long: {qualifier}{tokens} tokens > {context} maximum context length");
        Self::new(ErrorKind::TooLong { tokens, context }, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn no_route(path: &str) -> Self {
        Self::not_found(format!("there is no route {path}; /openapi.json lists them"))
    }

    pub fn internal(message: impl ToString) -> Self {
        let error = Self::new(ErrorKind::Internal, message);
        tracing::error!("{}", error.message);
        error
    }

    /// The status, and the name that OpenAI and Anthropic give it.
    fn class(&self) -> (StatusCode, &'static str) {
        match self.kind {
            ErrorKind::Invalid | ErrorKind::TooLong { .. } => {
                (StatusCode::BAD_REQUEST, "invalid_request_error")
            }
            ErrorKind::Unauthorized => (StatusCode::UNAUTHORIZED, "authentication_error"),
            ErrorKind::Forbidden => (StatusCode::FORBIDDEN, "permission_error"),
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "not_found_error"),
            ErrorKind::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "invalid_request_error"),
            ErrorKind::TimedOut => (StatusCode::REQUEST_TIMEOUT, "timeout_error"),
            ErrorKind::BodyTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large"),
            ErrorKind::Busy => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_error"),
            ErrorKind::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "api_error"),
            ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "overloaded_error"),
        }
    }

    pub fn status(&self) -> StatusCode {
        self.class().0
    }

    pub fn body(&self, dialect: Dialect) -> Value {
        let ((status, class), message) = (self.class(), &self.message);
        match dialect {
            Dialect::OpenAi => {
                let code = match self.kind {
                    ErrorKind::TooLong { .. } => Some("context_length_exceeded"),
                    ErrorKind::Unauthorized => Some("invalid_api_key"),
                    ErrorKind::Busy => Some("rate_limit_exceeded"),
                    _ => None,
                };
                json!({"error": {"message": message, "type": class, "param": null, "code": code}})
            }
            Dialect::Anthropic => json!({"type": "error", "error": {"type": class, "message": message}}),
            Dialect::Ollama => json!({"error": message}),
            Dialect::Llama => {
                let mut error = json!({"code": status.as_u16(), "message": message, "type": class});
                match self.kind {
                    ErrorKind::TooLong { tokens, context } => {
                        error["type"] = "exceed_context_size_error".into();
                        error["n_prompt_tokens"] = tokens.into();
                        error["n_ctx"] = context.into();
                    }
                    ErrorKind::Unavailable => error["type"] = "unavailable_error".into(),
                    ErrorKind::Internal => error["type"] = "server_error".into(),
                    _ => {}
                }
                json!({"error": error})
            }
            Dialect::Tgi => {
                let class = match self.kind {
                    ErrorKind::Invalid | ErrorKind::TooLong { .. } | ErrorKind::BodyTooLarge => "validation",
                    ErrorKind::Busy | ErrorKind::Unavailable => "overloaded",
                    ErrorKind::Internal => "generation",
                    _ => class,
                };
                json!({"error": message, "error_type": class})
            }
        }
    }

    pub fn response(&self, dialect: Dialect) -> Response {
        let json = [(header::CONTENT_TYPE, "application/json")];
        let mut response = (self.status(), json, self.body(dialect).to_string()).into_response();
        let advice = match self.kind {
            ErrorKind::Busy | ErrorKind::Unavailable => Some((header::RETRY_AFTER, "1")),
            ErrorKind::Unauthorized => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl From<chaski::Error> for ApiError {
    fn from(error: chaski::Error) -> Self {
        match error {
            chaski::Error::PromptTooLong { tokens, context } => Self::too_long("", tokens, context),
            chaski::Error::QueueFull { .. } => Self::new(ErrorKind::Busy, error),
            chaski::Error::Stopped | chaski::Error::DoesNotFit { .. } => {
                Self::new(ErrorKind::Unavailable, error)
            }
            _ if error.is_callers_fault() => Self::invalid(error),
            _ => Self::internal(error),
        }
    }
}

/// A loaded model's tokenizer and template fail only on what the caller gave them.
impl From<chaski::text::Error> for ApiError {
    fn from(error: chaski::text::Error) -> Self {
        Self::invalid(error)
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}
