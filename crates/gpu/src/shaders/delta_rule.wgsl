// The gated delta rule, always as the recurrence. A team of threads holds one value column of a head's
// state in registers, HELD keys each, for the whole run. The state lies by head, column and key.

fn run(place: vec3u) {
    let run = read_Recurrence(given.runs + place.z * RECURRENCE_WORDS);
    let head = place.y;
    let wanted_column = (place.x * THREADS + thread) / DELTA_TEAM;
    let column = head * given.value_width + min(wanted_column, given.value_width - 1u);
    let writes = wanted_column < given.value_width;
    let lane = thread % DELTA_TEAM;
    let key_head = table[given.key_heads + head] * given.key_width;

    var state: array<f32, HELD>;
    for (var index = 0u; index < HELD; index++) {
        let key = index * DELTA_TEAM + lane;
        if key < given.key_width {
            state[index] = state_before(run, column * given.key_width + key);
        }
    }
    for (var done = 0u; done < run.rows; done++) {
        let row = run.first_row + done;
        let decay = exp(values[given.log_decay + row * given.heads + head]);
        let first = row * given.key_row + key_head + lane;
        var keys: array<f32, HELD>;
        var queries: array<f32, HELD>;
        var recalled = 0.0;
        for (var index = 0u; index < HELD; index++) {
            let exists = index * DELTA_TEAM + lane < given.key_width;
            let at = first + select(0u, index * DELTA_TEAM, exists);
            keys[index] = select(0.0, values[given.key + at], exists);
            queries[index] = select(0.0, values[given.query + at], exists);
            state[index] *= decay;
            recalled = fma(keys[index], state[index], recalled);
        }
        let at = row * given.heads * given.value_width + column;
        let strength = values[given.strength + row * given.heads + head];
        let change = strength * (values[given.value + at] - team_sum(recalled, DELTA_TEAM));
        var answer = 0.0;
        for (var index = 0u; index < HELD; index++) {
            state[index] = fma(keys[index], change, state[index]);
            answer = fma(queries[index], state[index], answer);
        }
        answer = team_sum(answer, DELTA_TEAM);
        if writes && lane == 0u {
            values[given.output + at] = answer;
        }
        let block = saved_after(run, done + 1u);
        if writes && block != NONE {
            for (var index = 0u; index < HELD; index++) {
                let key = index * DELTA_TEAM + lane;
                if key < given.key_width {
                    cache(block + column * given.key_width + key, state[index]);
                }
            }
        }
    }
}
