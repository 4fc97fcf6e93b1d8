// What every kernel starts with. A kernel defines `run`, which is given its workgroup's place.

// This step's lists, written by the host.
@group(0) @binding(0) var<storage, read> table: array<u32>;
// The model's vectors, codebooks and descriptions of matrices.
@group(0) @binding(1) var<storage, read> constants: array<u32>;
// Rows in the form that products read.
@group(0) @binding(3) var<storage, read_write> operands: array<vec4u>;

var<immediate> given: Given;
var<private> thread: u32;

const LOWEST = -3e38;

@compute @workgroup_size(THREADS)
fn main(lanes: Lanes, @builtin(workgroup_id) place: vec3u) {
    enter(lanes);
    run(place + vec3(given.x, given.y, given.z));
}

fn div_ceil(count: u32, size: u32) -> u32 {
    return (count + size - 1u) / size;
}

fn constant(at: u32) -> f32 {
    return bitcast<f32>(constants[at]);
}

// Rows are dense, so these four need not be aligned. Those past `count` are zeros.
fn read4(at: u32, count: u32) -> vec4f {
    let numbers = vec4(values[at], values[at + 1u], values[at + 2u], values[at + 3u]);
    return select(vec4(0.0), numbers, vec4(0u, 1u, 2u, 3u) < vec4(count));
}

fn write4(at: u32, count: u32, numbers: vec4f) {
    if count >= 4u {
        values[at] = numbers.x;
        values[at + 1u] = numbers.y;
        values[at + 2u] = numbers.z;
        values[at + 3u] = numbers.w;
    } else {
        for (var index = 0u; index < count; index++) {
            values[at + index] = numbers[index];
        }
    }
}

// What is left of `count` after `done`.
fn left(count: u32, done: u32) -> u32 {
    return count - min(count, done);
}

fn halves(words: vec2u) -> vec4f {
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

// Some drivers' own tanh overflows.
fn bounded_tanh(x: vec4f) -> vec4f {
    let square = x * x;
    let series = x * (1.0 + square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0))));
    let far = 1.0 - 2.0 / (exp(2.0 * clamp(x, vec4(-20.0), vec4(20.0))) + 1.0);
    return select(far, series, square < vec4(0.03));
}

// An integer that sorts as the number does, which gives even NaN a place.
fn ordered(number: u32) -> u32 {
    return select(number | 0x80000000u, ~number, number > 0x80000000u);
}

var<workgroup> exchanged: array<f32, THREADS>;

fn exchange_in_memory(mine: f32, distance: u32) -> f32 {
    workgroupBarrier();
    exchanged[thread] = mine;
    workgroupBarrier();
    return exchanged[thread ^ distance];
}

// The sum over each `team` neighbouring threads, a power of two. All threads must call it. Its order
// is the same with any size of subgroup or with none, which `subgroupAdd` does not promise.
fn team_sum(mine: f32, team: u32) -> f32 {
    var sum = mine;
    for (var distance = 1u; distance < team; distance *= 2u) {
        sum += exchange(sum, distance);
    }
    return sum;
}
