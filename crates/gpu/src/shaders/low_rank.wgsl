// Adds an adapter's change to products, in two dispatches: down to its rank, and up to the outputs.
// A factor lies as `chaski_program::Factor` has it.

const BAND = 4u;
const TILE_COLUMNS = 64u;

// Two neighbouring numbers of a factor with `width` columns.
fn pair(factor: u32, width: u32, row: u32, column: u32) -> vec2f {
    let block = row / BAND * div_ceil(width, TILE_COLUMNS) + column / TILE_COLUMNS;
    return unpack2x16float(words[factor + ((block * BAND + row % BAND) * TILE_COLUMNS + column % TILE_COLUMNS) / 2u]);
}

fn lower(term: Term, band: u32, input: u32, lowered: u32) {
    let team = THREADS / BAND;
    let row = band * BAND + thread / team;
    var sums = vec2f();
    for (var column = thread % team * 2u; column < select(0u, given.columns, row < term.rank); column += 2u * team) {
        let numbers = vec2(values[input + column], select(0.0, values[input + column + 1u], column + 1u < given.columns));
        sums = fma(pair(term.down, given.columns, row, column), numbers, sums);
    }
    let sum = team_sum(sums.x + sums.y, team);
    if thread % team == 0u {
        values[lowered + row] = sum;
    }
}

fn raise(term: Term, column: u32, width: u32, lowered: u32, output: u32, scale: f32) {
    if column >= width || term.rank == 0u {
        return;
    }
    var sums = vec2f();
    for (var row = 0u; row < term.rank; row++) {
        sums = fma(pair(term.up, width, row, column), vec2(values[lowered + row]), sums);
    }
    for (var index = 0u; index < min(2u, width - column); index++) {
        values[output + column + index] += scale * term.multiplier * sums[index];
    }
}

fn run(place: vec3u) {
    let job = read_Adapted(given.jobs + place.z * ADAPTED_WORDS);
    // Each user is a row and its scale. With experts, each of that row's choices is a member.
    let user = given.users + 2u * (place.y / given.chosen);
    let member = table[user] * given.chosen + place.y % given.chosen;
    var at = job.term;
    if given.choices != NONE {
        at += u32(values[given.choices + 2u * member]) * 3u * TERM_WORDS;
    }
    let term = read_Term(at);
    let lowered = given.lowered + (place.y * given.job_count + place.z) * given.most_rank;
    if given.raises == 0u {
        lower(term, place.x, job.input + member / given.sharing * given.input_stride, lowered);
    } else {
        let output = job.output + member * job.output_stride;
        raise(term, 2u * (place.x * THREADS + thread), job.outputs, lowered, output, bitcast<f32>(table[user + 1u]));
    }
}
