// One layer's part of every block, in up to four buffers. An address's top two bits choose among them.

@group(1) @binding(0) var<storage, read_write> shard0: array<Unit>;
@group(1) @binding(1) var<storage, read_write> shard1: array<Unit>;
@group(1) @binding(2) var<storage, read_write> shard2: array<Unit>;
@group(1) @binding(3) var<storage, read_write> shard3: array<Unit>;

fn block_at(slots: Slots, slot: u32) -> u32 {
    if !SHARDED {
        return slot * slots.units;
    }
    return ((slot / slots.per_shard) << 30u) + slot % slots.per_shard * slots.units;
}

fn cached(at: u32) -> Unit {
    if !SHARDED {
        return shard0[at];
    }
    let index = at & 0x3fffffffu;
    switch at >> 30u {
        case 0u: { return shard0[index]; }
        case 1u: { return shard1[index]; }
        case 2u: { return shard2[index]; }
        default: { return shard3[index]; }
    }
}

fn cache(at: u32, unit: Unit) {
    if !SHARDED {
        shard0[at] = unit;
        return;
    }
    let index = at & 0x3fffffffu;
    switch at >> 30u {
        case 0u: { shard0[index] = unit; }
        case 1u: { shard1[index] = unit; }
        case 2u: { shard2[index] = unit; }
        default: { shard3[index] = unit; }
    }
}
