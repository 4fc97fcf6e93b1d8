// Lists the choices that fell on each expert: their count, and then their numbers in any order.

var<workgroup> found: atomic<u32>;

fn run(place: vec3u) {
    let list = given.lists + place.x * (given.rows + 1u);
    if thread == 0u {
        atomicStore(&found, 0u);
    }
    workgroupBarrier();
    for (var choice = thread; choice < given.rows * given.chosen; choice += THREADS) {
        if u32(values[given.choices + 2u * choice]) == place.x {
            values[list + 1u + atomicAdd(&found, 1u)] = f32(choice);
        }
    }
    workgroupBarrier();
    if thread == 0u {
        values[list] = f32(atomicLoad(&found));
    }
}
