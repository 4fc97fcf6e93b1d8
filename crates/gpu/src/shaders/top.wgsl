// Keeps the best few of each CANDIDATES of a row, by a bitonic sort. Repeating it leaves the row's best.
// A candidate is its logit as an `ordered` integer, and its token.

var<workgroup> candidates: array<vec2u, CANDIDATES>;

fn candidate(row: u32, index: u32) -> vec2u {
    if index >= given.count {
        return vec2(0u, NONE);
    }
    let at = given.source + row * given.source_stride + index;
    if given.is_first == 0u {
        return operands[at].xy;
    }
    let bits = bitcast<u32>(values[at]);
    return vec2(ordered(select(bits, 0x7f800000u, (bits & 0x7fffffffu) > 0x7f800000u)), index);
}

fn run(place: vec3u) {
    for (var index = thread; index < CANDIDATES; index += THREADS) {
        candidates[index] = candidate(place.y, place.x * CANDIDATES + index);
    }
    for (var size = 2u; size <= CANDIDATES; size *= 2u) {
        for (var distance = size / 2u; distance > 0u; distance /= 2u) {
            workgroupBarrier();
            for (var pair = thread; pair < CANDIDATES / 2u; pair += THREADS) {
                let first = 2u * pair - (pair & (distance - 1u));
                let a = candidates[first];
                let b = candidates[first + distance];
                if (b.x > a.x || (b.x == a.x && b.y < a.y)) == ((first & size) == 0u) {
                    candidates[first] = b;
                    candidates[first + distance] = a;
                }
            }
        }
    }
    workgroupBarrier();
    if thread < given.kept {
        let at = given.result + place.y * given.result_stride + place.x * given.kept + thread;
        operands[at] = vec4(candidates[thread], 0u, 0u);
    }
}
