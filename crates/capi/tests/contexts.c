// Evaluating, sampling, stepping and state.

#include "support.h"

enum { WIDTH = 320, HALF = COUNT(TOKENS) / 2, STEPS = 12 };

static ChaskiModel *model;

static ChaskiContext *new_context(const char *json) {
    ChaskiContext *context;
    OK(chaski_context_new(model, options(json), &context));
    return context;
}

// Runs the text from `position` on.
static const float *finish_text(ChaskiContext *context, uint32_t position) {
    const float *logits;
    size_t width;
    OK(chaski_context_evaluate(context, position, TOKENS + position, COUNT(TOKENS) - position, &logits, &width));
    CHECK(width == WIDTH);
    return logits;
}

static bool agrees(const float *logits, const Likely *expected) {
    double sum = 0, worst = 0;
    for (size_t token = 0; token < WIDTH; token++) sum += exp(logits[token]);
    for (size_t rank = 0; rank < COUNT(PLAIN); rank++) {
        worst = fmax(worst, fabs(logits[expected[rank].id] - log(sum) - expected[rank].logprob));
    }
    return isfinite(sum) && worst < TOLERANCE;
}

static size_t length_of(const ChaskiContext *context) {
    uint32_t tokens[256];
    size_t count;
    OK(chaski_context_tokens(context, tokens, COUNT(tokens), &count));
    CHECK(memcmp(tokens, TOKENS, HALF * sizeof *tokens) == 0);
    return count;
}

static void evaluating_drops_what_follows(void) {
    ChaskiContext *context = new_context(NULL);
    float whole[WIDTH];
    const float *logits;
    size_t width;
    memcpy(whole, finish_text(context, 0), sizeof whole);
    CHECK(agrees(whole, PLAIN));
    OK(chaski_context_evaluate(context, HALF, (uint32_t[]){9, 10}, 2, &logits, &width));
    CHECK(length_of(context) == HALF + 2);
    OK(chaski_context_set_threads(context, 2, 1));
    CHECK(memcmp(finish_text(context, HALF), whole, sizeof whole) == 0);
    chaski_context_free(context);
}

static void adapters_are_switched(void) {
    ChaskiContext *context = new_context(NULL);
    ChaskiAdapter *lora, *steer, *nowhere;
    OK(chaski_adapter_load_lora(model, "adapters/llama/adapter.gguf", &lora));
    OK(chaski_adapter_load_control_vector(model, "adapters/control.gguf", 0, SIZE_MAX, &steer));
    FAILS(chaski_adapter_load_lora(model, LLAMA, &nowhere), CHASKI_BAD_MODEL, LLAMA);
    ChaskiScaledAdapter both[] = {{lora, 1}, {steer, 1}};
    OK(chaski_context_set_adapters(context, both, 2));
    CHECK(!agrees(finish_text(context, 0), ADAPTED));
    OK(chaski_context_set_adapters(context, both, 1));
    chaski_adapter_free(lora);
    chaski_adapter_free(steer);
    CHECK(agrees(finish_text(context, 0), ADAPTED));
    OK(chaski_context_set_adapters(context, NULL, 0));
    CHECK(agrees(finish_text(context, 0), PLAIN));
    chaski_context_free(context);
}

static void a_loop_steps_and_an_engine_agree(void) {
    const char *settings = "{\"seed\": 7, \"temperature\": 1.3, \"repetition_penalty\": 1.2, \"tail_free\": 0.98}";
    ChaskiContext *context = new_context(NULL);
    ChaskiSampler *sampler;
    OK(chaski_sampler_new(model, options(settings), &sampler));
    uint32_t history[COUNT(TOKENS) + STEPS], *written = history + COUNT(TOKENS), token;
    memcpy(history, TOKENS, sizeof TOKENS);
    const float *logits = finish_text(context, 0);
    for (size_t count = COUNT(TOKENS), width; count < COUNT(history); count++) {
        OK(chaski_sample(sampler, logits, WIDTH, history, count, COUNT(TOKENS), history + count));
        OK(chaski_context_evaluate(context, (uint32_t)count, history + count, 1, &logits, &width));
    }

    ChaskiCounters counters;
    OK(chaski_context_start(context, TOKENS, COUNT(TOKENS), sampler));
    chaski_sampler_free(sampler);
    for (size_t step = 0; step < STEPS; step++) {
        OK(chaski_context_step(context, &token));
        CHECK(token == written[step]);
    }
    OK(chaski_context_end(context, &counters));
    CHECK(counters.prompt_tokens == COUNT(TOKENS) && counters.generated_tokens == STEPS - 1);
    CHECK(counters.load_seconds > 0 && counters.prompt_seconds > 0 && counters.generation_seconds > 0);
    INVALID(chaski_context_step(context, &token), "no steps have been started");
    chaski_context_free(context);

    ChaskiEngine *engine = start_engine(LLAMA, NULL);
    ChaskiOptions *limited = options(settings);
    ChaskiReply *reply;
    OK(chaski_options_set_int(limited, "max_tokens", STEPS));
    OK(chaski_generate(engine, &PROMPT, limited, NULL, NULL, &reply));
    ChaskiSummary summary = summary_of(reply);
    CHECK(summary.token_count == STEPS && memcmp(summary.tokens, written, STEPS * sizeof token) == 0);
    chaski_reply_free(reply);
    chaski_engine_free(engine);
}

static void greedy_steps_end_with_the_context(void) {
    ChaskiContext *context = new_context("{\"context\": 70}");
    uint32_t token;
    size_t size, steps = 1;
    OK(chaski_context_size(context, &size));
    CHECK(size == 70);
    OK(chaski_context_start(context, TOKENS, COUNT(TOKENS), NULL));
    OK(chaski_context_step(context, &token));
    CHECK(token == PLAIN[0].id);
    while (chaski_context_step(context, &token) == CHASKI_OK) steps++;
    CHECK(steps == size - COUNT(TOKENS) + 1 && chaski_context_step(context, &token) == CHASKI_DONE);
    chaski_context_free(context);
}

static void state_is_restored_or_refused(void) {
    ChaskiContext *saved = new_context(NULL), *restored = new_context(NULL);
    float whole[WIDTH];
    size_t size;
    memcpy(whole, finish_text(saved, 0), sizeof whole);
    FAILS(chaski_state_save(saved, NULL, 0, &size), CHASKI_SHORT_BUFFER, "are needed");
    unsigned char *bytes = malloc(size);
    CHECK(chaski_state_save(saved, bytes, size - 1, &size) == CHASKI_SHORT_BUFFER);
    OK(chaski_state_save(saved, bytes, size, &size));
    OK(chaski_state_restore(restored, bytes, size));
    CHECK(chaski_state_restore(restored, bytes, size - 1) == CHASKI_BAD_STATE);
    bytes[size / 2] ^= 1;
    CHECK(chaski_state_restore(restored, bytes, size) == CHASKI_BAD_STATE);
    free(bytes);
    CHECK(length_of(restored) == COUNT(TOKENS));
    CHECK(memcmp(finish_text(restored, HALF), whole, sizeof whole) == 0);
    chaski_context_free(restored);

    char path[4096];
    snprintf(path, sizeof path, "%s/not-utf-8-\xff.state", scratch);
    restored = new_context(NULL);
    FAILS(chaski_state_restore_file(restored, path), CHASKI_IO, "cannot read");
    OK(chaski_state_save_file(saved, path));
    OK(chaski_state_restore_file(restored, path));
    CHECK(memcmp(finish_text(restored, HALF), whole, sizeof whole) == 0);
    chaski_context_free(saved);
    chaski_context_free(restored);
}

static bool abort_from_inside(void *context) {
    size_t size;
    FAILS(chaski_context_size(context, &size), CHASKI_BUSY, "in another call");
    return true;
}

static void an_aborted_call_changes_nothing(void) {
    ChaskiContext *context = new_context(NULL);
    const float *logits;
    size_t width;
    finish_text(context, 0);
    OK(chaski_context_set_abort(context, abort_from_inside, context));
    FAILS(chaski_context_evaluate(context, 1, TOKENS, 2, &logits, &width), CHASKI_STOPPED, "aborted");
    CHECK(length_of(context) == COUNT(TOKENS));
    OK(chaski_context_set_abort(context, NULL, NULL));
    CHECK(agrees(finish_text(context, HALF), PLAIN));
    chaski_context_free(context);
}

void test_contexts(void) {
    model = load(LLAMA);
    evaluating_drops_what_follows();
    adapters_are_switched();
    a_loop_steps_and_an_engine_agree();
    greedy_steps_end_with_the_context();
    state_is_restored_or_refused();
    an_aborted_call_changes_nothing();
    chaski_model_free(model);
}
