// The plain ops of a stage.

fn upload(op: Upload) {
    let mine = row * op.width + share(op.width);
    for (var at = mine.x + thread; at < mine.y; at += THREADS) {
        values[op.output + at] = bitcast<f32>(table[op.source + at]);
    }
}

fn pick(op: Pick) {
    let mine = share(op.width);
    let source = op.input + table[op.rows + row] * op.width;
    for (var column = mine.x + thread; column < mine.y; column += THREADS) {
        values[op.output + row * op.width + column] = values[source + column];
    }
}

fn add(op: Sum) {
    let mine = row * op.width + share(op.width);
    for (var at = mine.x + 4u * thread; at < mine.y; at += 4u * THREADS) {
        write4(op.output + at, mine.y - at, read4(op.first + at, 4u) + read4(op.second + at, 4u));
    }
}

fn scale(op: Scale) {
    let mine = share(op.width);
    for (var column = mine.x + thread; column < mine.y; column += THREADS) {
        let at = row * op.width + column;
        values[op.output + at] = values[op.input + at] * constant(op.factors + column % op.count);
    }
}

fn offset(op: Offset) {
    let mine = share(op.width);
    let scale = bitcast<f32>(table[op.scales + row]);
    for (var column = mine.x + thread; column < select(0u, mine.y, scale != 0.0); column += THREADS) {
        values[op.output + row * op.width + column] += scale * bitcast<f32>(table[op.terms + column]);
    }
}

fn sigmoid(x: vec4f) -> vec4f {
    return 1.0 / (1.0 + exp(min(-x, vec4(87.0))));
}

// The normal distribution's share below `x`, by Abramowitz and Stegun's 7.1.26.
fn below(x: vec4f) -> vec4f {
    let t = 1.0 / (1.0 + 0.3275911 * 0.70710678 * abs(x));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return select(tail, 1.0 - tail, x > vec4(0.0));
}

fn softplus(x: vec4f) -> vec4f {
    let small = exp(-abs(x));
    let series = small * (1.0 - small * (0.5 - small * (1.0 / 3.0 - small / 4.0)));
    return max(x, vec4(0.0)) + select(log(1.0 + small), series, small < vec4(0.03));
}

fn activated(op: Activate, x: vec4f) -> vec4f {
    let positive = select(x, vec4(0.0), x < vec4(0.0));
    let limit = vec4(op.limit);
    switch op.function {
        case SILU: { return x * sigmoid(x); }
        case GELU: { return x * below(x); }
        case GELU_TANH: { return x * sigmoid(1.5957691216 * (x + 0.044715 * x * x * x)); }
        case RELU: { return positive; }
        case RELU_SQUARED: { return positive * positive; }
        case SIGMOID: { return sigmoid(x); }
        case SOFTPLUS: { return softplus(x); }
        case SOFT_CAP: { return limit * bounded_tanh(x / limit); }
        case CLAMP: { return clamp(x, -limit, limit); }
        case CLAMPED_SWISH: { return min(x, limit) * sigmoid(op.sharpness * min(x, limit)); }
        default: { return x; }
    }
}

fn activate(op: Activate) {
    let mine = row * op.width + share(op.width);
    for (var at = mine.x + 4u * thread; at < mine.y; at += 4u * THREADS) {
        let is_single = op.input_width < op.width;
        let input = read4(op.input + select(at, row, is_single), 4u);
        var result = activated(op, select(input, input.xxxx, is_single));
        if op.gated != NONE {
            let gated = read4(op.gated + at, 4u);
            result *= select(gated, clamp(gated, vec4(-op.limit), vec4(op.limit)) + 1.0, op.function == CLAMPED_SWISH);
        }
        write4(op.output + at, mine.y - at, result);
    }
}

fn splice(op: Splice) {
    let mine = share(op.groups * op.columns);
    for (var item = mine.x + thread; item < mine.y; item += THREADS) {
        let group = row * op.groups + item / op.columns;
        let column = item % op.columns;
        values[op.output + group * op.output_piece + column] = values[op.input + group * op.input_piece + column];
    }
}

fn constants4(vector: u32, at: u32, otherwise: f32) -> vec4f {
    if vector == NONE {
        return vec4(otherwise);
    }
    return vec4(constant(vector + at), constant(vector + at + 1u), constant(vector + at + 2u), constant(vector + at + 3u));
}

// A team of threads takes each group. Its size depends only on the group's, and so do the sums.
fn normalise(op: Normalise) {
    let mine = share(op.groups);
    for (var first = mine.x; first < mine.y; first += THREADS / op.team) {
        let group = first + thread / op.team;
        let start = (row * op.groups + group) * op.group;
        let end = select(0u, op.group, group < mine.y);
        let first_column = thread % op.team * 4u;
        var mean = 0.0;
        if op.centres != 0u {
            var sums = vec4f();
            for (var column = first_column; column < end; column += 4u * op.team) {
                sums += read4(op.input + start + column, end - column);
            }
            mean = team_sum(dot(sums, vec4(1.0)), op.team) / f32(op.group);
        }
        var squares = vec4f();
        for (var column = first_column; column < end; column += 4u * op.team) {
            let centred = read4(op.input + start + column, 4u) - mean;
            squares += select(vec4f(), centred * centred, vec4(0u, 1u, 2u, 3u) < vec4(end - column));
        }
        let factor = inverseSqrt(team_sum(dot(squares, vec4(1.0)), op.team) / f32(op.group) + op.epsilon);
        for (var column = first_column; column < end; column += 4u * op.team) {
            let normal = (read4(op.input + start + column, 4u) - mean) * factor;
            let weight = constants4(op.weight, group * op.weight_stride + column, 1.0);
            let bias = constants4(op.bias, group * op.bias_stride + column, 0.0);
            write4(op.output + start + column, end - column, normal * weight + bias);
        }
    }
}

// The host supplies the angles, since devices' sines are poor far from zero.
fn rotate(op: Rotate) {
    let mine = share(op.heads * op.head_width);
    for (var column = mine.x + thread; column < mine.y; column += THREADS) {
        let at = row * op.heads * op.head_width + column;
        var number = values[op.input + at];
        // Those before the first wrap round to far past the last.
        let turning = column % op.head_width - op.first_column;
        if turning < 2u * op.pairs {
            let is_second = turning / op.distance % 2u == 1u;
            let pair = select(turning % op.pairs, turning / 2u, op.distance == 1u);
            let angle = op.angles + row * 2u * op.pairs + pair;
            let other = values[op.input + select(at + op.distance, at - op.distance, is_second)];
            number = number * bitcast<f32>(table[angle]) + select(-other, other, is_second) * bitcast<f32>(table[angle + op.pairs]);
        }
        values[op.output + at] = number;
    }
}

fn merge(op: Merge) {
    let viewer = read_Viewer(op.viewers + row * VIEWER_WORDS);
    let segments = div_ceil(viewer.end, SEGMENT) - viewer.first / SEGMENT;
    let stride = op.heads * (op.width + 2u);
    let mine = share(op.heads * op.width);
    for (var column = mine.x + thread; column < mine.y; column += THREADS) {
        let head = column / op.width;
        let first = op.partials + viewer.partials * stride + head * (op.width + 2u);
        let end = first + segments * stride;
        var sink = LOWEST;
        if op.sinks != NONE {
            sink = constant(op.sinks + head);
        }
        var peak = sink;
        for (var at = first; at < end; at += stride) {
            peak = max(peak, values[at]);
        }
        var sums = vec2(0.0, select(0.0, exp(sink - peak), op.sinks != NONE));
        for (var at = first; at < end; at += stride) {
            sums += exp(values[at] - peak) * vec2(values[at + 2u + column % op.width], values[at + 1u]);
        }
        values[op.output + row * op.heads * op.width + column] = sums.x / sums.y;
    }
}
