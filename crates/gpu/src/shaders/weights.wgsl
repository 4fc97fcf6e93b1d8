// One buffer of weights, seen in two widths.
@group(1) @binding(0) var<storage, read> quads: array<vec4u>;
@group(1) @binding(1) var<storage, read> words: array<u32>;
