// A thread takes one column of one run, with the last TAPS inputs in registers.

fn run(place: vec3u) {
    let column = place.x * THREADS + thread;
    if column >= given.width {
        return;
    }
    let run = read_Recurrence(given.runs + place.y * RECURRENCE_WORDS);
    var taps: array<f32, TAPS>;
    var recent: array<f32, TAPS>;
    for (var tap = 0u; tap < TAPS; tap++) {
        taps[tap] = constant(given.taps + tap * given.width + column);
    }
    for (var tap = 0u; tap + 1u < TAPS; tap++) {
        recent[tap] = state_before(run, tap * given.width + column);
    }
    for (var done = 0u; done < run.rows; done++) {
        let at = (run.first_row + done) * given.width + column;
        recent[TAPS - 1u] = values[given.input + at];
        var sum = 0.0;
        for (var tap = 0u; tap < TAPS; tap++) {
            sum = fma(recent[tap], taps[tap], sum);
        }
        values[given.output + at] = sum;
        let block = saved_after(run, done + 1u);
        for (var tap = 0u; tap + 1u < TAPS; tap++) {
            recent[tap] = recent[tap + 1u];
            if block != NONE {
                cache(block + tap * given.width + column, recent[tap]);
            }
        }
    }
}
