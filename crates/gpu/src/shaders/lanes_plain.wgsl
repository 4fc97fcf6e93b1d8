// Threads that reach each other only through workgroup memory.

struct Lanes {
    @builtin(local_invocation_index) index: u32,
}

fn enter(lanes: Lanes) {
    thread = lanes.index;
}

fn exchange(mine: f32, distance: u32) -> f32 {
    return exchange_in_memory(mine, distance);
}
