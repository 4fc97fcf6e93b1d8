//! Chaski's op program, back-end trait, buffer planner and f32 reference.
