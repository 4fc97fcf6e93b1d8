// Every quantised type, by the constants that `format.rs` writes for it. A step is 32 columns.
//
// Weights unpack to signed bytes, with a scale and a minimum for each half. Input has one scale,
// and that times the sum of each half. The bytes' products are exact, whatever computes them.

const STEP_COLUMNS = 32u;
const EACH_BYTE = 0x01010101u;

// Item `index` of a section whose items have up to 32 `bits`.
fn field(row: Row, section: u32, index: u32, bits: u32) -> u32 {
    if bits == 0u {
        return 0u;
    }
    let word = section + index * bits / 32u;
    let shift = index * bits % 32u;
    var found = row_word(row, word) >> shift;
    if 32u % bits != 0u {
        found |= (row_word(row, word + 1u) << 1u) << (31u - shift);
    }
    return found & (0xffffffffu >> (32u - bits));
}

// Four words, whose bytes are successive fields of `bits` in the bytes of `word`.
fn plane(word: u32, bits: u32) -> vec4u {
    return (vec4(word) >> (vec4(0u, 1u, 2u, 3u) * bits)) & vec4(EACH_BYTE * ((1u << bits) - 1u));
}

fn planes(row: Row, step: u32) -> Step {
    var codes = Step();
    var below = 4u * QUADS;
    if QUADS == 2u {
        codes.low = row_quad(row, 2u * step);
        codes.high = row_quad(row, 2u * step + 1u);
    } else if QUADS == 1u {
        let nibbles = row_quad(row, step);
        codes.low = nibbles & vec4(15u * EACH_BYTE);
        codes.high = (nibbles >> vec4(4u)) & vec4(15u * EACH_BYTE);
    }
    if MAIN_WORDS == 2u {
        codes.low |= plane(row_word(row, given.main + 2u * step), 2u) << vec4(below);
        codes.high |= plane(row_word(row, given.main + 2u * step + 1u), 2u) << vec4(below);
        below += 2u;
    }
    if EXTRA_BITS == 32u {
        let bits = row_word(row, given.extra + step);
        codes.low |= plane(bits, 1u) << vec4(below);
        codes.high |= plane(bits >> 4u, 1u) << vec4(below);
    }
    return codes;
}

// Each byte is a fraction of 256. This takes the next digit in base 3 from each.
fn next_trits(fractions: ptr<function, u32>) -> u32 {
    let tripled = 3u * (vec2(*fractions, *fractions >> 8u) & vec2(0x00ff00ffu));
    *fractions = (tripled.x & 0x00ff00ffu) | ((tripled.y & 0x00ff00ffu) << 8u);
    return ((tripled.x >> 8u) & 0x00030003u) | (tripled.y & 0x03000300u);
}

fn trits(row: Row, step: u32) -> Step {
    var fives = row_word(row, given.main + step);
    let short = vec4(field(row, given.extra, step, EXTRA_BITS)) >> vec4(0u, 5u, 10u, 15u);
    var threes = pack4xU8(short << vec4(3u));
    let low = vec4(next_trits(&fives), next_trits(&fives), next_trits(&fives), next_trits(&fives));
    let high = vec4(next_trits(&fives), next_trits(&threes), next_trits(&threes), next_trits(&threes));
    return Step(low, high, vec4f());
}

// For each byte, `ones` if that bit of its code is set, and otherwise `zeros`.
fn by_bit(codes: vec4u, bit: u32, zeros: vec4u, ones: vec4u) -> vec4u {
    let mask = ((codes >> vec4(bit)) & vec4(EACH_BYTE)) * 255u;
    return (zeros & ~mask) | (ones & mask);
}

fn among_four(codes: vec4u, table: u32) -> vec4u {
    let each = unpack4xU8(table) * EACH_BYTE;
    return by_bit(codes, 1u, by_bit(codes, 0u, each.xxxx, each.yyyy), by_bit(codes, 0u, each.zzzz, each.wwww));
}

// WGSL cannot shuffle bytes, so a table of levels is a tree of choices, four bytes at a time.
fn levels(codes: vec4u) -> vec4u {
    if !TABLED {
        return (codes + (128u - CENTER) * EACH_BYTE) ^ vec4(128u * EACH_BYTE);
    }
    let first = by_bit(codes, 2u, among_four(codes, LEVELS.x), among_four(codes, LEVELS.y));
    return by_bit(codes, 3u, first, by_bit(codes, 2u, among_four(codes, LEVELS.z), among_four(codes, LEVELS.w)));
}

// Half a step of a codebook type, from the indexes' low bytes and high bits, and a sign for each weight.
fn entries(low: u32, high: u32, signs: u32) -> vec4u {
    let high_bits = select(0u, EXTRA_BITS / max(4u * MAIN_WORDS, 1u), CODEBOOK);
    let highs = (vec4(high) >> (vec4(0u, 1u, 2u, 3u) * high_bits)) & vec4((1u << high_bits) - 1u);
    var at = unpack4xU8(low) | (highs << vec4(8u));
    if MAIN_WORDS == 1u {
        at = 2u * at.xxyy + vec4(0u, 1u, 0u, 1u);
    }
    at += given.codebook;
    let found = vec4(constants[at.x], constants[at.y], constants[at.z], constants[at.w]);
    let nibbles = (vec4(signs) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u);
    let negative = (nibbles * 0x00204081u) & vec4(EACH_BYTE);
    // No magnitude is zero, so no byte carries.
    return (found ^ (negative * 255u)) + negative;
}

fn looked_up(row: Row, step: u32) -> Step {
    var signs = field(row, given.signs, step, SIGN_BITS);
    if SIGN_BITS == 28u {
        let sevens = (vec4(signs) >> vec4(0u, 7u, 14u, 21u)) & vec4(127u);
        signs = pack4xU8(sevens | (countOneBits(sevens) << vec4(7u)));
    }
    let high = field(row, given.extra, step, EXTRA_BITS);
    let first = row_word(row, given.main + MAIN_WORDS * step);
    var second = first >> 16u;
    if MAIN_WORDS == 2u {
        second = row_word(row, given.main + 2u * step + 1u);
    }
    return Step(entries(first, high, signs), entries(second, high >> (EXTRA_BITS / 2u), signs >> 16u), vec4f());
}

fn scales(row: Row, step: u32) -> vec4f {
    let group_bits = SCALE_BITS + MIN_BITS;
    let stored = field(row, given.groups, step, STEP_GROUPS * group_bits);
    let groups = vec2(stored, stored >> ((STEP_GROUPS - 1u) * group_bits));
    let scale = groups & vec2((1u << SCALE_BITS) - 1u);
    if EXPONENTS {
        let bits = select((scale - 1u) << vec2(23u), vec2(1u << 21u) << scale, scale < vec2(2u));
        return vec4(bitcast<vec2f>(bits), 0.0, 0.0);
    }
    if BLOCK_BITS == 0u {
        return vec4(select(e4m3_magnitudes(scale.xyxy).xy / 2.0, vec2(0.0), scale == vec2(0x7fu)), 0.0, 0.0);
    }
    let block = unpack2x16float(field(row, given.blocks, step / BLOCK_STEPS, BLOCK_BITS));
    var mins = vec2(1.0);
    if MIN_BITS > 0u {
        mins = vec2f((groups >> vec2(SCALE_BITS)) & vec2((1u << MIN_BITS) - 1u));
    }
    return vec4(UNIT * block.x * (vec2f(scale) * SCALE_STRIDE + SCALE_BASE), -block.y * mins);
}

fn unpack(row: Row, step: u32) -> Step {
    var found: Step;
    if CODEBOOK {
        found = looked_up(row, step);
    } else {
        if TRITS {
            found = trits(row, step);
        } else {
            found = planes(row, step);
        }
        found = Step(levels(found.low), levels(found.high), vec4f());
    }
    return Step(found.low, found.high, scales(row, step));
}

fn operand(at: u32, step: u32) -> Step {
    let first = at + 3u * step;
    return Step(operands[first], operands[first + 1u], bitcast<vec4f>(operands[first + 2u]));
}

fn bytes(word: u32) -> vec4f {
    return vec4f(unpack4xI8(word));
}

fn packed_dot(w: vec4u, x: vec4u) -> i32 {
    return dot4I8Packed(w.x, x.x) + dot4I8Packed(w.y, x.y) + dot4I8Packed(w.z, x.z) + dot4I8Packed(w.w, x.w);
}

// These sums stay below 2^24, so floats hold them exactly.
fn float_dot(w: vec4u, x: vec4u) -> f32 {
    return dot(bytes(w.x), bytes(x.x)) + dot(bytes(w.y), bytes(x.y)) + dot(bytes(w.z), bytes(x.z))
        + dot(bytes(w.w), bytes(x.w));
}

fn accumulate(before: f32, weights: Step, input: Step) -> f32 {
    // The halves' dot products, and the whole step's.
    var dots: vec3f;
    if PACKED_DOTS {
        let parts = vec2(packed_dot(weights.low, input.low), packed_dot(weights.high, input.high));
        dots = vec3f(vec3(parts, parts.x + parts.y));
    } else {
        let parts = vec2(float_dot(weights.low, input.low), float_dot(weights.high, input.high));
        dots = vec3(parts, parts.x + parts.y);
    }
    let w = weights.scales;
    let x = input.scales;
    if STEP_GROUPS == 1u {
        let sum = fma(w.x * x.x, dots.z, before);
        return select(sum, fma(w.z, x.y, sum), BLOCK_BITS == 32u);
    }
    let sum = fma(w.y * x.x, dots.y, fma(w.x * x.x, dots.x, before));
    return select(sum, fma(w.w, x.w, fma(w.z, x.z, sum)), BLOCK_BITS == 32u);
}
