// Counts the submissions whose dispatches ran to their end.

struct Given { x: u32, y: u32, z: u32 }

@group(1) @binding(0) var<storage, read_write> tally: array<u32>;

fn run(place: vec3u) {
    if thread == 0u {
        tally[0] += 1u;
    }
}
