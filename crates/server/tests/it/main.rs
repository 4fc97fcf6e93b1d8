//! The server over real sockets, with a script in the model's place.

mod anthropic;
mod client;
mod connections;
mod embeddings;
mod fields;
mod guards;
mod lifecycle;
mod llama;
mod loras;
mod models;
mod ollama;
mod openai;
mod responses;
mod script;
mod text;
mod tgi;
mod tools;
