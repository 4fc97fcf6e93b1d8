"""What Chaski raises. Each is a `chaski.Error`, and also the built-in exception that fits it."""


class Error(Exception):
    """Any failure of Chaski's."""


class InvalidRequestError(Error, ValueError):
    """An option, a prompt, a schema or training data makes no sense, or is past a limit."""


class PromptTooLongError(InvalidRequestError):
    """The input does not fit in the context, and `truncate` was not set."""


class UnsupportedError(Error):
    """This model cannot do what was asked."""


class ModelError(Error):
    """A model or an adapter is damaged, unknown, or cannot be downloaded."""


class ModelNotFoundError(ModelError, FileNotFoundError):
    """Nothing is at the model's path."""


class OutOfMemoryError(Error, MemoryError):
    """The model or its cache does not fit."""


class DeviceError(Error):
    """The device cannot take the model, or was lost."""


class StateError(Error, ValueError):
    """Saved state is damaged or another model's. The context is as it was."""


class FileError(Error, OSError):
    """The system refused to read or write."""


class ClosedError(Error, RuntimeError):
    """The model or the stream was closed, or belongs to the process that this one was forked from."""
