//! The library's errors as the exceptions of `chaski.errors`.

use chaski::{Error, ErrorKind};
use pyo3::prelude::*;
use pyo3::types::PyType;

pub fn raise(class: &str, message: impl ToString) -> PyErr {
    Python::attach(|py| {
        let class = py.import("chaski.errors")?.getattr(class)?.cast_into::<PyType>()?;
        Ok(PyErr::from_type(class, message.to_string()))
    })
    .unwrap_or_else(|error: PyErr| error)
}

pub fn invalid(cause: impl ToString) -> Error {
    Error::InvalidRequest(cause.to_string())
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for chaski::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let class = match error.kind() {
                ErrorKind::MissingModel => "ModelNotFoundError",
                ErrorKind::BadModel => "ModelError",
                ErrorKind::Invalid => "InvalidRequestError",
                ErrorKind::TooLong => "PromptTooLongError",
                ErrorKind::Unsupported => "UnsupportedError",
                ErrorKind::OutOfMemory => "OutOfMemoryError",
                ErrorKind::Device => "DeviceError",
                ErrorKind::Stopped => "ClosedError",
                ErrorKind::BadState => "StateError",
                ErrorKind::Io => "FileError",
                ErrorKind::QueueFull | ErrorKind::Failed => "Error",
            };
            raise(class, error)
        })
    }
}
