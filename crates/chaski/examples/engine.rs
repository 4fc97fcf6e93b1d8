//! The high level: a chat's reply, printed as it comes.
//!
//! `cargo run --release --example engine -- MODEL`

use chaski::{Chat, Engine, Message, Model, Request, Result};

fn main() -> Result<()> {
    let model = Model::load(std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct".into()))?;
    let chat = Chat::new([Message::user("How did the Incas send messages?")]);
    for text in Engine::new(&model)?.submit(Request::new(chat))?.texts() {
        print!("{}", text?);
    }
    println!();
    Ok(())
}
