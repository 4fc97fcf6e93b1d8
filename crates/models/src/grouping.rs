//! Fused matrices whose parts alternate, head by head.

/// The order that gathers each part's rows, where each of `groups` has pieces of these `sizes`.
pub(crate) fn ungrouped(groups: usize, sizes: &[usize]) -> Vec<usize> {
    let stride: usize = sizes.iter().sum();
    let (mut order, mut start) = (Vec::new(), 0);
    for size in sizes {
        order.extend((0..groups).flat_map(|group| group * stride + start..group * stride + start + size));
        start += size;
    }
    order
}

/// The order that takes `values` heads, of which each of `keys` has its own side by side, and deals
/// them out in turn. They fill the numbers from `first` to `len`.
pub(crate) fn dealt(keys: usize, values: usize, first: usize, len: usize) -> Vec<usize> {
    let width = (len - first) / values;
    let starts = (0..values).map(|head| first + (head % keys * (values / keys) + head / keys) * width);
    (0..first).chain(starts.flat_map(|start| start..start + width)).collect()
}
