//! Gemma 4's assistant: a prediction head in files of its own, whose layers all borrow the model's
//! keys and values.

use chaski_program::{Activation, NormKind::Rms, Role, Rows};

use super::Architecture;
use super::gemma3::{self, Layers};
use super::gemma4::{self, Attention, Latest};
use crate::Result;
use crate::head::Head;
use crate::layers::{FeedForward, Net};
use crate::source::folder::Family;

pub(super) const GEMMA4_ASSISTANT: Architecture =
    Architecture::new("gemma4-assistant", Rms, gemma4::GEMMA4.build, &[FOLDER]).with_head_for("gemma4");

/// `latest` holds the slots of the model's last full layer and its last windowed one.
pub(super) fn add_pass<'a>(net: &mut Net<'a>, head: &'a Head<'a>, latest: &[Latest; 2]) -> Result<()> {
    let kept = net.settings.optional_length("attention.sliding_window")?;
    let [token, before] = net.embed_paired()?;
    let token = net.ops.scale(token, (net.description.width as f32).sqrt());
    let both = net.join([token, before]);

    net.turn_to(head)?;
    // These narrow the search for likely tokens. Scoring all of them finds the same ones or better.
    net.discard("masked_embd");
    let mut layers = Layers::new(net)?;
    layers.set_scale(1.0);
    let network = FeedForward::gated(net, Activation::GeluTanh)?;
    let x = net.linear("nextn.pre_projection", both)?;
    let x = net.layers(x, |net, x| {
        // Its token has no cell but counts towards the window, which the model's cache must cover.
        let own = layers.attention(net.layer).clone();
        let window = own.scores.window.map(|window| (window.min(kept.unwrap_or(window)) - 1).max(1));
        let slot = &latest[usize::from(window.is_some())];
        let attention = Attention { heads: &own.with_window(window), slot, borrows: true };
        let x = gemma3::sandwich(net, x, &attention, &network)?;
        Ok(gemma4::scale_output(net, x))
    })?;
    let x = net.norm("output_norm", x)?;
    let hidden = net.linear("nextn.post_projection", x)?;
    let wanted = net.ops.select(x, Rows::Logits);
    let logits = net.score_tokens(wanted)?;
    net.ops.end_pass(Role::Head, true, hidden, Some(logits));
    Ok(())
}

const FOLDER: Family =
    Family { applies: |config| config.value("backbone_hidden_size").is_some(), ..gemma4::FOLDER };
