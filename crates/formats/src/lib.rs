//! Model files for Chaski: GGUF, safetensors, weight types and downloads.
