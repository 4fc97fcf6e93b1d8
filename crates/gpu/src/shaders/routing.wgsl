// The ops of a stage that choose a row's experts, and add up their results.
//
// A choice is two numbers among the values: the expert, and its weight.

var<workgroup> expert_weights: array<f32, MOST_EXPERTS>;
// The experts' merits as `ordered` integers, and then their groups'.
var<workgroup> merits: array<u32, 2u * MOST_EXPERTS>;
var<workgroup> best: array<f32, MOST_EXPERTS>;

// How many of `count` merits from `first` on come before `mine`. A tie goes to the lower index.
fn rank(mine: u32, first: u32, count: u32) -> u32 {
    let merit = merits[mine];
    var before = 0u;
    for (var other = first; other < first + count; other++) {
        before += u32(merits[other] > merit || (merits[other] == merit && other < mine));
    }
    return before;
}

fn merit_of(op: Route, expert: u32) -> f32 {
    if op.bias == NONE {
        return expert_weights[expert];
    }
    return expert_weights[expert] + constant(op.bias + expert);
}

fn weigh_experts(op: Route) {
    for (var expert = thread; expert < op.experts; expert += THREADS) {
        best[expert] = values[op.scores + row * op.experts + expert];
    }
    workgroupBarrier();
    var peak = LOWEST;
    for (var expert = 0u; expert < op.experts; expert++) {
        peak = max(peak, best[expert]);
    }
    var mine = 0.0;
    for (var expert = thread; expert < op.experts; expert += THREADS) {
        mine += exp(best[expert] - peak);
    }
    let total = team_sum(mine, THREADS);
    for (var expert = thread; expert < op.experts; expert += THREADS) {
        expert_weights[expert] = select(sigmoid(vec4(best[expert])).x, exp(best[expert] - peak) / total, op.softmax != 0u);
        merits[expert] = ordered(bitcast<u32>(merit_of(op, expert)));
    }
    workgroupBarrier();
}

fn rule_out_groups(op: Route) {
    let size = op.experts / op.groups;
    for (var expert = thread; expert < op.experts; expert += THREADS) {
        let first = expert / size * size;
        best[first + rank(expert, first, size)] = merit_of(op, expert);
    }
    workgroupBarrier();
    for (var group = thread; group < op.groups; group += THREADS) {
        var sum = 0.0;
        for (var place = 0u; place < op.summed; place++) {
            sum += best[group * size + place];
        }
        merits[MOST_EXPERTS + group] = ordered(bitcast<u32>(sum));
    }
    workgroupBarrier();
    for (var expert = thread; expert < op.experts; expert += THREADS) {
        if rank(MOST_EXPERTS + expert / size, MOST_EXPERTS, op.groups) >= op.kept {
            merits[expert] = 0u;
        }
    }
    workgroupBarrier();
}

fn route(op: Route) {
    weigh_experts(op);
    if op.groups > 1u {
        rule_out_groups(op);
    }
    for (var expert = thread; expert < op.experts; expert += THREADS) {
        best[rank(expert, 0u, op.experts)] = f32(expert);
    }
    workgroupBarrier();
    for (var choice = thread; choice < op.chosen; choice += THREADS) {
        var total = 0.0;
        for (var other = 0u; other < op.chosen; other++) {
            total += expert_weights[u32(best[other])];
        }
        let expert = u32(best[choice]);
        let factor = constant(op.factors + expert % op.factor_count);
        let at = op.choices + 2u * (row * op.chosen + choice);
        values[at] = best[choice];
        values[at + 1u] = expert_weights[expert] / select(1.0, total + 1e-20, op.normalises != 0u) * factor;
    }
}

fn mix_experts(op: Mix) {
    let mine = share(op.width);
    for (var column = mine.x + 4u * thread; column < mine.y; column += 4u * THREADS) {
        var total = vec4f();
        for (var choice = row * op.chosen; choice < (row + 1u) * op.chosen; choice++) {
            total += values[op.choices + 2u * choice + 1u] * read4(op.results + choice * op.width + column, 4u);
        }
        write4(op.output + row * op.width + column, mine.y - column, total);
    }
}
