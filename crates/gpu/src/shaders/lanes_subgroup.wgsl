// Threads numbered by subgroup, so that near neighbours can swap registers.

struct Lanes {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

var<private> subgroup_threads: u32;

fn enter(lanes: Lanes) {
    thread = lanes.subgroup * lanes.size + lanes.lane;
    subgroup_threads = lanes.size;
}

fn exchange(mine: f32, distance: u32) -> f32 {
    if distance < subgroup_threads {
        return subgroupShuffleXor(mine, distance);
    }
    return exchange_in_memory(mine, distance);
}
