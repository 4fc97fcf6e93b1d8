// Multiplies cooperative matrices and nothing else: 64 in each round, shared among four subgroups.

const CHAINS = 4u;

var<workgroup> factors: array<f16, THREADS>;
var<workgroup> starts: array<f32, 4u * CHAINS * SIZE * SIZE>;

fn multiply(mine: u32) {
    let first = coopLoad<Left>(&factors[0], SIZE);
    let second = coopLoad<Right>(&factors[0], SIZE);
    var sums: array<Sums, CHAINS>;
    for (var chain = 0u; chain < CHAINS; chain++) {
        sums[chain] = coopLoad<Sums>(&starts[(mine + chain) * SIZE * SIZE], SIZE);
    }
    for (var round = 0u; round < given.rounds * 16u / CHAINS; round++) {
        for (var chain = 0u; chain < CHAINS; chain++) {
            sums[chain] = coopMultiplyAdd(first, second, sums[chain]);
        }
    }
    for (var chain = 0u; chain < CHAINS; chain++) {
        coopStore(sums[chain], &starts[(mine + chain) * SIZE * SIZE], SIZE);
    }
}

fn run(place: vec3u) {
    let at = place.x * THREADS + thread;
    factors[thread] = f16(operands[at].x % 2u);
    for (var index = thread; index < 4u * CHAINS * SIZE * SIZE; index += THREADS) {
        starts[index] = f32(index);
    }
    workgroupBarrier();
    let mine = thread / subgroup_threads * CHAINS;
    if mine < 4u * CHAINS {
        multiply(mine);
    }
    workgroupBarrier();
    operands[given.result + at] = vec4(bitcast<u32>(starts[thread]));
}
