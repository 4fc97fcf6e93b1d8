//! llama-server's own routes, which Tabby and llama.cpp's editor plug-ins use.

mod completion;
mod embeddings;
mod loras;
mod props;
mod tokens;

use crate::http::Routes;

pub fn register(routes: &mut Routes) {
    routes.post(&["/completion", "/completions"], "llama-server: continue a prompt", completion::complete);
    routes.post(&["/infill"], "llama-server: fill a gap in code", completion::infill);
    routes.post(&["/tokenize"], "llama-server and TGI: split a text into tokens", tokens::tokenize);
    routes.post(&["/detokenize"], "llama-server: join tokens into text", tokens::detokenize);
    routes.post(&["/apply-template"], "llama-server: show a chat's prompt", tokens::apply_template);
    routes.post(&["/embeddings", "/embedding"], "llama-server: embed texts", embeddings::create);
    routes.get(&["/lora-adapters"], "llama-server: the LoRA adapters and their scales", loras::list);
    routes.post(&["/lora-adapters"], "llama-server: set the adapters' scales", loras::set);
    routes.get(&["/props"], "llama-server: the model's properties and defaults", props::read);
}
