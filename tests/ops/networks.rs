//! Layers with random weights.

use std::sync::Arc;

use chaski_formats::WeightType;
use chaski_program::*;

use super::support::{Random, program};

pub fn linear(
    builder: &mut Builder,
    random: &mut Random,
    input: Value,
    kind: WeightType,
    rows: usize,
) -> Value {
    let columns = builder.shape(input).width;
    let projection = random.projection(builder, kind, rows, columns);
    builder.push(Op::Linear { input, projection })
}

pub fn norm(builder: &mut Builder, input: Value, group: usize) -> Value {
    let norm = Norm { kind: NormKind::Rms, group, epsilon: 1e-2, weight: None, bias: None };
    builder.push(Op::Norm { input, norm })
}

pub fn mixture(
    builder: &mut Builder,
    random: &mut Random,
    input: Value,
    inner: usize,
    kinds: [WeightType; 3],
) -> Value {
    let width = builder.shape(input).width;
    let expert = |index: usize| Expert {
        gate: random.projection(builder, kinds[0], inner, width),
        up: random.projection(builder, kinds[index % 2], inner, width),
        down: random.projection(builder, kinds[2], width, inner),
    };
    let routing = Routing {
        chosen: 2,
        scoring: Scoring::Softmax,
        choice_bias: None,
        groups: None,
        normalise: true,
        factors: [1.5].into(),
    };
    let experts = Experts { experts: (0..3).map(expert).collect(), activation: Activation::Silu, routing };
    let scores = builder.columns(input, 0..3);
    builder.push(Op::Experts { input, scores, experts })
}

pub fn convolution(builder: &mut Builder, random: &mut Random, input: Value, taps: usize) -> Value {
    let width = builder.shape(input).width;
    let convolution =
        Convolution { taps: random.vector(taps * width, 1.0), state: builder.state((taps - 1) * width) };
    builder.push(Op::Convolve { input, convolution })
}

pub fn delta_rule(
    builder: &mut Builder,
    random: &mut Random,
    input: Value,
    key_width: usize,
    value_width: usize,
) -> Value {
    let widths = [2 * key_width, 2 * key_width, 3 * value_width, 3, 3];
    let [query, key, value, decay, strength] =
        widths.map(|rows| linear(builder, random, input, WeightType::F32, rows));
    let key = norm(builder, key, key_width);
    let key = builder.scale(key, (key_width as f32).powf(-0.5));
    let decay = builder.activate(Activation::Softplus, decay);
    let (log_decay, strength) = (builder.scale(decay, -0.2), builder.activate(Activation::Sigmoid, strength));
    let (key_heads, state) = (vec![1, 0, 1], builder.state(3 * key_width * value_width));
    builder.push(Op::DeltaRule(DeltaRule {
        query,
        key,
        value,
        log_decay,
        strength,
        key_width,
        key_heads,
        state,
    }))
}

/// Attention whose queries, keys and values are the columns of `input`, in that order.
pub fn attention(
    builder: &mut Builder,
    input: Value,
    layer: KvLayer,
    sharing: usize,
    attention: Attention,
) -> Value {
    let (keys, values) = (layer.heads * layer.key_width, layer.heads * layer.value_width);
    let mut query = builder.columns(input, 0..sharing * keys);
    let mut key = builder.columns(input, sharing * keys..(sharing + 1) * keys);
    let value = builder.columns(input, (sharing + 1) * keys..(sharing + 1) * keys + values);
    if let Some(rope) = layer.rope {
        [query, key] = [query, key].map(|input| builder.push(Op::Rope { input, rope }));
    }
    let slot = builder.kv_slot(attention.window.map_or(Retention::All, Retention::Window), layer);
    builder.push(Op::StoreKv { key, value, slot });
    builder.push(Op::Attention { query, slot, attention })
}

pub fn rotating_layer(builder: &mut Builder, heads: usize, key_width: usize, value_width: usize) -> KvLayer {
    let frequencies = (0..key_width / 2).map(|pair| 0.5f32.powi(pair as i32)).collect();
    let rope = Rope {
        head_width: key_width,
        first_column: 0,
        pairing: Pairing::Halves,
        frequencies,
        magnitude: 1.0,
    };
    KvLayer { heads, key_width, value_width, rope: Some(builder.rope(rope)) }
}

pub const WIDTH: usize = 256;

/// One layer of each kind, with quantised and float weights.
pub fn everything() -> Arc<Program> {
    let random = &mut Random(42);
    program(WIDTH, |builder, mut hidden| {
        for layer in 0..4 {
            let input = norm(builder, hidden, WIDTH);
            let mixed = match layer {
                0 | 1 => {
                    let projected = linear(builder, random, input, WeightType::Q4_K, 4 * 24 + 40);
                    let settings =
                        Attention { scale: 0.4, window: [None, Some(70)][layer], ..Default::default() };
                    let layer = rotating_layer(builder, 1, 24, 40);
                    attention(builder, projected, layer, 3, settings)
                }
                2 => {
                    let narrowed = linear(builder, random, input, WeightType::Q5_0, 24);
                    let convolved = convolution(builder, random, narrowed, 4);
                    delta_rule(builder, random, convolved, 5, 34)
                }
                _ => mixture(
                    builder,
                    random,
                    input,
                    32,
                    [WeightType::Q6_K, WeightType::Q4_0, WeightType::Q8_0],
                ),
            };
            let change =
                if layer == 3 { mixed } else { linear(builder, random, mixed, WeightType::F16, WIDTH) };
            hidden = builder.add(hidden, change);
        }
        hidden
    })
}
