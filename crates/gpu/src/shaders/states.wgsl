// Recurrent state, which is plain floats.

alias Unit = f32;

// The block that receives the state after this many of a run's rows, or NONE.
fn saved_after(run: Recurrence, done: u32) -> u32 {
    if done + run.save_count <= run.rows {
        return NONE;
    }
    return block_at(given.slots, table[run.saves + done + run.save_count - run.rows - 1u]);
}

fn state_before(run: Recurrence, at: u32) -> f32 {
    if run.before == NONE {
        return 0.0;
    }
    return cached(block_at(given.slots, run.before) + at);
}
