// A product for many tokens on cooperative matrices. Both sides become half floats and are summed in
// the units' own order, so its bits differ from the other kernels'.
//
// A workgroup takes TILE rows by TILE tokens. Four of its subgroups each multiply a quarter of that,
// and any others only help to unpack.

const STAGED = 2u;
const DEPTH = STAGED * STEP_COLUMNS;
// Padding moves each row to other banks.
const PITCH = DEPTH + 8u;
const QUARTER = TILE / 2u;
const ACROSS = QUARTER / SIZE;

alias Quarter = array<Sums, ACROSS * ACROSS>;

// The rows of weights, and then those of input.
var<workgroup> sides: array<f16, 2u * TILE * PITCH>;
// Half the tokens' results.
var<workgroup> finished: array<f32, TILE * QUARTER>;

fn stage(at: u32, numbers: vec4f) {
    let narrow = vec4<f16>(clamp(numbers, vec4(-65504.0), vec4(65504.0)));
    sides[at] = narrow.x;
    sides[at + 1u] = narrow.y;
    sides[at + 2u] = narrow.z;
    sides[at + 3u] = narrow.w;
}

fn stage_half(at: u32, half: vec4u, scale: f32, minimum: f32) {
    if STEP_COLUMNS == 8u {
        stage(at, bitcast<vec4f>(half));
        return;
    }
    for (var word = 0u; word < 4u; word++) {
        stage(at + 4u * word, vec4f(unpack4xI8(half[word])) * scale + minimum);
    }
}

// Whole subgroups call these two, as the matrix units require.
fn multiply(sums: ptr<function, Quarter>, first_row: u32, first_token: u32) {
    for (var column = 0u; column < DEPTH; column += SIZE) {
        for (var token = 0u; token < ACROSS; token++) {
            let input = coopLoad<Right>(&sides[(TILE + first_token + token * SIZE) * PITCH + column], PITCH);
            for (var row = 0u; row < ACROSS; row++) {
                let weights = coopLoadT<Left>(&sides[(first_row + row * SIZE) * PITCH + column], PITCH);
                (*sums)[token * ACROSS + row] = coopMultiplyAdd(weights, input, (*sums)[token * ACROSS + row]);
            }
        }
    }
}

fn finish(sums: ptr<function, Quarter>, first_row: u32) {
    for (var index = 0u; index < ACROSS * ACROSS; index++) {
        let at = index / ACROSS * SIZE * TILE + first_row + index % ACROSS * SIZE;
        coopStore((*sums)[index], &finished[at], TILE);
    }
}

fn run(place: vec3u) {
    let task = task_at(place, TILE, TILE);
    if task.count == 0u {
        return;
    }
    let is_input = thread >= STAGED * TILE;
    let line = thread % TILE;
    let fetched_step = thread / TILE % STAGED;
    let fetched_row = row_of(task, place.y * TILE + line);
    let fetched_input = operand_of(task, line);
    let staged_at = (line + select(0u, TILE, is_input)) * PITCH + fetched_step * STEP_COLUMNS;
    let quarter = thread / subgroup_threads;
    let first_row = quarter % 2u * QUARTER;
    let first_token = quarter / 2u * QUARTER;
    var sums: Quarter;

    for (var first = 0u; first < given.steps; first += STAGED) {
        var step = Step();
        if first + fetched_step < given.steps {
            if is_input {
                step = operand(fetched_input, first + fetched_step);
                step.scales = vec4(step.scales.xx, 0.0, 0.0);
            } else {
                step = unpack(fetched_row, first + fetched_step);
            }
        }
        workgroupBarrier();
        stage_half(staged_at, step.low, step.scales.x, step.scales.z);
        stage_half(staged_at + STEP_COLUMNS / 2u, step.high, step.scales.y, step.scales.w);
        workgroupBarrier();
        if first_token < task.count {
            multiply(&sums, first_row, first_token);
        }
    }

    for (var done = 0u; done < task.count; done += QUARTER) {
        workgroupBarrier();
        if first_token == done {
            finish(&sums, first_row);
        }
        workgroupBarrier();
        for (var at = thread; at < TILE * QUARTER; at += THREADS) {
            emit(task, place.y * TILE + at % TILE, done + at / TILE, finished[at]);
        }
    }
}
