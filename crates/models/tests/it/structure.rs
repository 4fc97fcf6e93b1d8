//! What back ends, caches and adapters rely on in a program.

use std::collections::BTreeSet;

use chaski_formats::{Mix, ModelFiles};
use chaski_models::BuildOptions;
use chaski_program::{Op, Program, Retention, Rows};

use crate::support::{build, folder, forms, gguf, twin_names};

fn retentions(name: &str) -> Vec<(Retention, usize)> {
    build(gguf(name))
        .unwrap()
        .cache
        .groups
        .iter()
        .map(|group| (group.retention, group.layers.len()))
        .collect()
}

#[test]
fn a_last_layer_is_ordered_for_fusing_and_narrows_after_attention() {
    let program = build(gguf("llama")).unwrap();
    let nodes = program.main().nodes.iter();
    let names: Vec<_> = nodes.clone().filter_map(|node| node.name.strip_prefix("blk.1.")).collect();
    let expected = "attn_norm select attn_q attn_k attn_v rope rope store_kv attention select attn_output add \
        ffn_norm ffn_gate ffn_up activate ffn_down l_out";
    assert_eq!(names.join(" "), expected);
    let rows = |name| nodes.clone().find(|node| node.name == name).unwrap().shape.rows;
    assert_eq!(
        ["blk.0.l_out", "blk.1.attn_output", "output"].map(rows),
        [Rows::Tokens, Rows::Outputs, Rows::Logits]
    );
}

#[test]
fn layers_that_borrow_keys_and_values_run_only_for_outputs() {
    let program = build(gguf("gemma4")).unwrap();
    let rows = |name| program.main().nodes.iter().find(|node| node.name == name).unwrap().shape.rows;
    assert_eq!(
        ["blk.1.attn_k", "blk.1.ffn_up", "blk.2.attn_q"].map(rows),
        [Rows::Tokens, Rows::Outputs, Rows::Outputs]
    );
}

#[test]
fn a_name_stands_for_one_product() {
    for name in twin_names() {
        let nodes = build(&forms(&name)[0]).unwrap().passes.into_iter().flat_map(|pass| pass.nodes);
        let names: Vec<_> =
            nodes.filter(|node| !node.op.projections().is_empty()).map(|node| node.name).collect();
        assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len(), "{name}");
    }
}

#[test]
fn both_forms_name_their_nodes_alike() {
    let names =
        |program: Program| program.passes.into_iter().flat_map(|pass| pass.nodes).map(|node| node.name);
    for name in twin_names().iter().filter(|name| forms(name).len() == 2) {
        assert!(names(build(gguf(name)).unwrap()).eq(names(build(folder(name)).unwrap())), "{name}");
    }
}

#[test]
fn tied_embeddings_are_one_matrix() {
    for (name, is_tied) in [("qwen3", true), ("gpt2", true), ("llama", false)] {
        for form in forms(name) {
            let program = build(form).unwrap();
            let nodes = &program.main().nodes;
            let Op::Embed { table, .. } = nodes[0].op else { panic!("{name} starts otherwise") };
            assert_eq!(nodes.last().unwrap().op.projections()[0].matrix == table, is_tied, "{name}");
        }
    }
}

#[test]
fn the_cache_holds_only_what_layers_need() {
    assert_eq!(retentions("gemma3"), [(Retention::Window(8), 5), (Retention::All, 1)]);
    assert_eq!(retentions("gemma4"), [(Retention::Window(8), 1), (Retention::All, 1)]);
    assert_eq!(retentions("qwen35"), [(Retention::All, 1)]);
    assert_eq!(retentions("bert"), [(Retention::All, 1)]);
    assert_eq!(retentions("gemma-embedding"), [(Retention::All, 1)]);
    assert_eq!(retentions("t5"), [(Retention::Encoder, 3), (Retention::All, 2)]);
}

#[test]
fn quantising_spares_narrow_matrices_routers_and_positions() {
    for quant in [Mix::Q8_0, Mix::Q4_0] {
        let spared = |name| {
            let options = BuildOptions { context: None, quant: Some(quant) };
            let program = chaski_models::build(&ModelFiles::open(gguf(name)).unwrap(), &options).unwrap();
            let spared = program.matrices.iter().filter(|matrix| matrix.weight_type().coding().is_none());
            spared.map(|matrix| matrix.name().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(spared("mixtral"), ["blk.0.ffn_gate_inp.weight", "blk.1.ffn_gate_inp.weight"]);
        assert_eq!(spared("gpt2"), ["position_embd.weight"]);
        // Only its feed-forward networks' inner width is a multiple of 32.
        assert!(spared("bloom").iter().all(|name| !name.contains("ffn_down")) && spared("bloom").len() == 11);
    }
}
