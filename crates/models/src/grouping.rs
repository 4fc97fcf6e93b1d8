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
