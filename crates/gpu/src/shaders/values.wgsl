// The nodes' rows, and then scratch.
@group(0) @binding(2) var<storage, read_write> values: array<f32>;
