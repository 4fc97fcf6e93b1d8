// The system, probes, tokens and the log.

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>

#include "support.h"

static void the_build_is_reported(void) {
    ChaskiSystem system;
    ChaskiModel *model = load(LLAMA);
    char device[256];
    size_t needed;
    unsigned parts[3];
    CHECK(chaski_abi_version() == CHASKI_ABI_VERSION);
    CHECK(sscanf(chaski_version(), "%u.%u.%u", parts, parts + 1, parts + 2) == 3);
    OK(chaski_system(&system));
    CHECK(system.threads >= 1 && system.available_memory > 0 && *system.instruction_set);
    OK(chaski_model_device(model, device, sizeof device, &needed));
    CHECK(needed == strlen(device) + 1 && strstr(device, system.instruction_set));
    chaski_model_free(model);
}

static void *pin(void *unused) {
    char cpu[16];
    cpu_set_t mask;
    int here = sched_getcpu();
    snprintf(cpu, sizeof cpu, "%d", here);
    OK(chaski_pin_thread(cpu));
    CHECK(sched_getaffinity(0, sizeof mask, &mask) == 0);
    CHECK(CPU_COUNT(&mask) == 1 && CPU_ISSET((size_t)here, &mask));

    ChaskiModel *model = load(LLAMA);
    ChaskiEngine *engine;
    ChaskiOptions *pinned = options(NULL);
    OK(chaski_options_set_string(pinned, "cores", cpu));
    OK(chaski_engine_new(model, pinned, &engine));
    chaski_engine_free(engine);
    OK(chaski_options_set_int(pinned, "workers", 2));
    INVALID(chaski_engine_new(model, pinned, &engine), "2 workers need a core each");
    chaski_model_free(model);
    return unused;
}

static void threads_and_workers_are_pinned(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, pin, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

// The figures are those of the twin's config.json.
static void a_probe_needs_no_load(void) {
    ChaskiDescription found;
    OK(chaski_probe(LLAMA, &found));
    CHECK(strcmp(found.architecture, "llama") == 0 && found.trained_context == 2048 && found.layers == 2);
    CHECK(found.logit_width == 320 && found.embedding_width == 32 && found.generates && !found.ranks);
    FAILS(chaski_probe("./twins/none.gguf", &found), CHASKI_MISSING_MODEL, "none.gguf does not exist");
    FAILS(chaski_probe("twins/llama/expected.json", &found), CHASKI_BAD_MODEL, "expected.json");

    ChaskiMemory memory;
    OK(chaski_estimate(LLAMA, options("{\"context\": 512}"), &memory));
    // Tokens, layers, keys and values, heads, a head's width, and the bytes of a half float.
    CHECK(memory.cache == 512 * 2 * 2 * 2 * 32 * 2);
    CHECK(memory.weights > 0 && memory.total > memory.weights + memory.cache + memory.compute);
    ChaskiModel *model;
    FAILS(chaski_model_load(LLAMA, options("{\"memory\": 1000}"), &model), CHASKI_OUT_OF_MEMORY, "MiB");
}

static void tokens_are_transformers(void) {
    ChaskiModel *model = load(LLAMA);
    uint32_t tokens[COUNT(TOKENS)];
    char text[sizeof TEXT];
    size_t count;
    OK(chaski_tokenize(model, TEXT, strlen(TEXT), true, false, tokens, COUNT(tokens), &count));
    CHECK(count == COUNT(TOKENS) && memcmp(tokens, TOKENS, sizeof TOKENS) == 0);
    OK(chaski_detokenize(model, tokens, count, text, sizeof text, &count));
    CHECK(count == sizeof TEXT && strcmp(text, TEXT) == 0);

    ChaskiVocabulary vocabulary;
    const char *end;
    size_t length;
    OK(chaski_model_vocabulary(model, &vocabulary));
    CHECK(vocabulary.size == 320 && vocabulary.eos == 2);
    size_t listed = 0;
    for (size_t index = 0; index < vocabulary.end_token_count; index++) {
        listed += vocabulary.end_tokens[index] == vocabulary.eos;
    }
    CHECK(listed == 1);
    OK(chaski_token_bytes(model, vocabulary.eos, &end, &length));
    CHECK(length == 10 && memcmp(end, "<|im_end|>", length) == 0);
    OK(chaski_tokenize(model, end, length, false, true, tokens, COUNT(tokens), &count));
    CHECK(count == 1 && tokens[0] == vocabulary.eos);
    OK(chaski_tokenize(model, end, length, false, false, tokens, COUNT(tokens), &count));
    CHECK(count > 1);

    OK(chaski_tokenize(model, "a\0b", 3, false, false, tokens, COUNT(tokens), &count));
    OK(chaski_detokenize(model, tokens, count, text, sizeof text, &count));
    CHECK(count == 4 && memcmp(text, "a\0b", 4) == 0);
    chaski_model_free(model);
}

static void count_warning(ChaskiLogLevel level, const char *message, void *count) {
    *(int *)count += level == CHASKI_LOG_WARN && strstr(message, "trained on 2048 tokens");
}

static void a_context_past_the_trained_length_is_logged(void) {
    const char *levels[] = {"warn", "error"};
    int warnings = 0;
    for (size_t index = 0; index < COUNT(levels); index++) {
        OK(chaski_set_log(levels[index], count_warning, &warnings));
        chaski_engine_free(start_engine(LLAMA, "{\"context\": 4096}"));
        CHECK(warnings == 1);
    }
    OK(chaski_set_log("off", NULL, NULL));
}

void test_models(void) {
    the_build_is_reported();
    threads_and_workers_are_pinned();
    a_probe_needs_no_load();
    tokens_are_transformers();
    a_context_past_the_trained_length_is_logged();
}
