// Attention of a few queries of one key head over one segment of THREADS cells.
//
// Segments lie at fixed positions, and each gives every query its peak score, its sum of weights
// and its weighted values, which `merge` joins. So one token over a long context fills the device,
// and gets the bits that it would get among many.

// Queries go in fours, side by side in a vector.
const FOURS = QUERIES / 4u;
const STAGED_COLUMNS = 128u;
const RUN = 16u;

// Queries' columns, then parts of reductions, then sums on their way from page to page.
var<workgroup> staged: array<vec4f, 4u * STAGED_COLUMNS>;
// For each four queries and each cell, the scores and then the weights.
var<workgroup> weights: array<vec4f, FOURS * THREADS>;
var<workgroup> peaks: array<vec4f, FOURS>;
// For each query: where it is, its head, and where its results go.
var<workgroup> sources: array<u32, QUERIES>;
var<workgroup> heads: array<u32, QUERIES>;
var<workgroup> results: array<u32, QUERIES>;
var<workgroup> viewers: array<Viewer, QUERIES>;

fn introduce(work: Work, key_head: u32) {
    let number = work.first + min(thread, work.count - 1u);
    let row = number / given.sharing;
    let head = key_head * given.sharing + number % given.sharing;
    let viewer = read_Viewer(given.viewers + row * VIEWER_WORDS);
    let is_seeing = thread < work.count && viewer.first < work.end && work.start < viewer.end;
    let segment = viewer.partials + work.start / THREADS - viewer.first / THREADS;
    let result = given.partials + (segment * given.heads + head) * (given.values.width + 2u);
    sources[thread] = given.query + (row * given.heads + head) * given.keys.width;
    heads[thread] = head;
    results[thread] = select(NONE, result, is_seeing);
    viewers[thread] = viewer;
}

// The dot products of this thread's cell with every query.
fn dots(head: u32, is_filled: bool) -> array<vec4f, FOURS> {
    var sums: array<vec4f, FOURS>;
    for (var first = 0u; first < given.keys.width; first += STAGED_COLUMNS) {
        let columns = min(STAGED_COLUMNS, given.keys.width - first);
        workgroupBarrier();
        for (var item = thread; item < FOURS * STAGED_COLUMNS; item += THREADS) {
            let column = item % STAGED_COLUMNS;
            let query = item / STAGED_COLUMNS * 4u;
            var numbers = vec4f();
            if column < columns {
                let at = vec4(sources[query], sources[query + 1u], sources[query + 2u], sources[query + 3u])
                    + first + column;
                numbers = vec4(values[at.x], values[at.y], values[at.z], values[at.w]);
            }
            staged[item] = numbers;
        }
        workgroupBarrier();
        for (var column = 0u; column < select(0u, columns, is_filled); column += 8u) {
            let key = eight(given.keys, IN_BYTES, head, first + column);
            for (var four = 0u; four < FOURS; four++) {
                for (var index = 0u; index < 8u; index++) {
                    let queries = staged[four * STAGED_COLUMNS + column + index];
                    sums[four] = fma(queries, vec4(key[index / 4u][index % 4u]), sums[four]);
                }
            }
        }
    }
    return sums;
}

fn score(product: f32, query: u32, cell: u32) -> f32 {
    let viewer = viewers[query];
    var score = product * given.scale;
    if given.growth_rate != 0.0 {
        score *= fma(given.growth_rate, log(f32(1u + viewer.cell / given.growth_period)), 1.0);
    }
    if given.cap != 0.0 {
        score = given.cap * bounded_tanh(vec4(score / given.cap)).x;
    }
    let offset = i32(cell) - i32(viewer.cell);
    if given.slopes != NONE {
        score = fma(constant(given.slopes + heads[query]), -f32(abs(offset)), score);
    }
    if given.terms != NONE {
        let reach = i32(given.reach);
        let term = constant(given.terms + heads[query] * (2u * given.reach + 1u) + u32(clamp(offset, -reach, reach) + reach));
        score = fma(1.0, score, term);
    }
    return select(LOWEST, score, viewer.first <= cell && cell < viewer.end);
}

fn joined(so_far: vec4f, next: vec4f, is_sum: bool) -> vec4f {
    return select(max(so_far, next), so_far + next, is_sum);
}

// Gives each of the first FOURS threads the sums or the peaks of four queries' weights.
fn reduced(is_sum: bool) -> vec4f {
    let start = vec4(select(LOWEST, 0.0, is_sum));
    workgroupBarrier();
    if thread < FOURS * RUN {
        var part = start;
        for (var index = 0u; index < RUN; index++) {
            part = joined(part, weights[thread / RUN * THREADS + index * RUN + thread % RUN], is_sum);
        }
        staged[thread] = part;
    }
    workgroupBarrier();
    var whole = start;
    if thread < FOURS {
        for (var index = 0u; index < RUN; index++) {
            whole = joined(whole, staged[thread * RUN + index], is_sum);
        }
    }
    return whole;
}

// A thread takes 8 columns of one page for a quarter of the queries. Pages are then added in order.
fn weigh_values(work: Work, block: u32, key_head: u32, column: u32) {
    let page = thread / PAGE_CELLS;
    let first_query = thread / 16u % 4u * FOURS;
    let page_start = work.start / THREADS * THREADS + page * PAGE_CELLS;
    let is_wanted = column < given.values.width && first_query < work.count;
    let end = select(0u, min(PAGE_CELLS, left(work.end, page_start)), is_wanted);
    var sums: array<mat2x4f, FOURS>;
    for (var cell = left(work.start, page_start); cell < end; cell++) {
        let value = eight(given.values, IN_BYTES, head_at(given.values, block, key_head, cell), column);
        let four = weights[first_query / 4u * THREADS + page * PAGE_CELLS + cell];
        for (var query = 0u; query < FOURS; query++) {
            let weight = vec4(four[(first_query + query) % 4u]);
            sums[query] = mat2x4f(fma(weight, value[0], sums[query][0]), fma(weight, value[1], sums[query][1]));
        }
    }
    for (var turn = 0u; turn < THREADS / PAGE_CELLS; turn++) {
        workgroupBarrier();
        if page == turn {
            for (var part = 0u; part < 2u * FOURS; part++) {
                let at = part * PAGE_CELLS + thread % PAGE_CELLS;
                staged[at] = select(staged[at], vec4f(), turn == 0u) + sums[part / 2u][part % 2u];
            }
        }
    }
    workgroupBarrier();
    for (var part = page; part < 2u * FOURS; part += THREADS / PAGE_CELLS) {
        let result = results[first_query + part / 2u];
        let first = column + part % 2u * 4u;
        if result != NONE {
            write4(result + 2u + first, left(given.values.width, first), staged[part * PAGE_CELLS + thread % PAGE_CELLS]);
        }
    }
}

fn run(place: vec3u) {
    let work = read_Work(given.works + place.x * WORK_WORDS);
    if thread < QUERIES {
        introduce(work, place.y);
    }
    let cell = work.start / THREADS * THREADS + thread;
    let block = block_at(given.slots, table[work.pages + thread / PAGE_CELLS]);
    let head = head_at(given.keys, block, place.y, thread % PAGE_CELLS);
    var scores = dots(head, work.start <= cell && cell < work.end);
    for (var query = 0u; query < QUERIES; query++) {
        scores[query / 4u][query % 4u] = score(scores[query / 4u][query % 4u], query, cell);
    }
    for (var four = 0u; four < FOURS; four++) {
        weights[four * THREADS + thread] = scores[four];
    }

    let peak = reduced(false);
    if thread < FOURS {
        peaks[thread] = peak;
    }
    workgroupBarrier();
    for (var four = 0u; four < FOURS; four++) {
        weights[four * THREADS + thread] = select(exp(scores[four] - peaks[four]), vec4f(), scores[four] == vec4(LOWEST));
    }
    let total = reduced(true);
    for (var index = 0u; index < select(0u, 4u, thread < FOURS); index++) {
        let result = results[4u * thread + index];
        if result != NONE {
            values[result] = peak[index];
            values[result + 1u] = total[index];
        }
    }

    for (var first = 0u; first < given.values.width; first += 128u) {
        weigh_values(work, block, place.y, first + thread % 16u * 8u);
    }
}
