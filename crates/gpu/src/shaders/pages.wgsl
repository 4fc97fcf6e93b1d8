// Keys and values in a page. A head of a cell is a few units of 16 bytes: eight half floats each, or
// else sixteen bytes each, followed by an f32 scale for each 32 columns.

alias Unit = vec4u;

fn head_at(side: Side, block: u32, head: u32, cell: u32) -> u32 {
    return block + side.start + head * PAGE_CELLS * side.units + cell * side.cell_stride;
}

// The eight numbers of a head from `column` on, which is a multiple of 8.
fn eight(side: Side, in_bytes: bool, head: u32, column: u32) -> mat2x4f {
    if !in_bytes {
        let unit = cached(head + column / 8u * side.unit_stride);
        return mat2x4f(halves(unit.xy), halves(unit.zw));
    }
    let unit = cached(head + column / 16u * side.unit_stride);
    let scales = cached(head + (div_ceil(side.width, 16u) + column / 128u) * side.unit_stride);
    let codes = select(unit.xy, unit.zw, column % 16u == 8u);
    return mat2x4f(vec4f(unpack4xI8(codes.x)), vec4f(unpack4xI8(codes.y))) * bitcast<f32>(scales[column / 32u % 4u]);
}
