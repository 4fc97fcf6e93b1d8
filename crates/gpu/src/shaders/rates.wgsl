// Loops that do one thing, as fast as the device can.

// Independent sums, enough to keep every multiplier busy.
const CHAINS = 8u;

fn run(place: vec3u) {
    let at = place.x * THREADS + thread;
    var quad = operands[at];
    if MEASURES == FLOAT_RATE {
        var sums: array<vec4f, CHAINS>;
        let factor = bitcast<vec4f>(quad);
        for (var chain = 0u; chain < CHAINS; chain++) {
            sums[chain] = vec4(f32(chain + thread));
        }
        for (var round = 0u; round < given.rounds; round++) {
            for (var chain = 0u; chain < CHAINS; chain++) {
                sums[chain] = fma(sums[chain], factor, factor);
            }
        }
        for (var chain = 0u; chain < CHAINS; chain++) {
            quad ^= bitcast<vec4u>(sums[chain]);
        }
    } else if MEASURES == BYTE_RATE {
        var sums: array<i32, CHAINS>;
        for (var chain = 0u; chain < CHAINS; chain++) {
            sums[chain] = i32(chain + thread);
        }
        for (var round = 0u; round < given.rounds; round++) {
            for (var chain = 0u; chain < CHAINS; chain++) {
                // Feeding the sum back keeps the compiler from multiplying only once.
                sums[chain] += dot4I8Packed(u32(sums[chain]), quad.x);
            }
        }
        for (var chain = 0u; chain < CHAINS; chain++) {
            quad.x ^= u32(sums[chain]);
        }
    }
    operands[given.result + at] = quad;
}
