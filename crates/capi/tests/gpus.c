// Listing GPUs, and choosing one. A software adapter will do.

#include "support.h"

// Mesa's software driver loses a few bytes of its own.
const char *__lsan_default_suppressions(void) {
    return "leak:libvulkan_lvp";
}

static void an_unknown_device_is_refused(void) {
    FAILS(chaski_model_load(LLAMA, options("{\"device\": \"abacus\"}"), &(ChaskiModel *){NULL}), CHASKI_DEVICE, "abacus");
    INVALID(chaski_gpus(NULL, 0, NULL), "needed is NULL");
    INVALID(chaski_gpus_for(NULL, NULL, NULL, 0, &(size_t){0}), "path is NULL");
}

static void a_layer_runs_on(const ChaskiGpu *gpu) {
    ChaskiOptions *chosen = options("{\"gpu_layers\": 1, \"context\": 128}");
    ChaskiMemory memory;
    OK(chaski_options_set_uint(chosen, "device", gpu->index));
    OK(chaski_estimate(LLAMA, chosen, &memory));
    CHECK(memory.gpu_layers == 1 && memory.gpu > memory.cache / 2 && memory.gpu < memory.total);

    ChaskiModel *model;
    ChaskiContext *context;
    char device[1024];
    uint32_t token;
    OK(chaski_model_load(LLAMA, chosen, &model));
    OK(chaski_model_device(model, device, sizeof device, &(size_t){0}));
    CHECK(strstr(device, gpu->name));
    OK(chaski_context_new(model, NULL, &context));
    OK(chaski_context_start(context, TOKENS, COUNT(TOKENS), NULL));
    OK(chaski_context_step(context, &token));
    CHECK(token == PLAIN[0].id);
    chaski_context_free(context);
    chaski_model_free(model);
}

void test_gpus(void) {
    ChaskiGpu gpus[32];
    size_t count, roomy;
    an_unknown_device_is_refused();
    OK(chaski_gpus_for(LLAMA, options("{\"gpu_memory\": 1000}"), gpus, COUNT(gpus), &roomy));
    CHECK(roomy == 0);
    OK(chaski_gpus(gpus, COUNT(gpus), &count));
    OK(chaski_gpus_for(LLAMA, NULL, gpus, COUNT(gpus), &roomy));
    CHECK(roomy == count);
    if (count == 0) {
        CHECK(!getenv("CHASKI_REQUIRE_GPU"));
        puts("There is no GPU, so running on one was skipped.");
        return;
    }
    CHECK(gpus->memory > 0 && *gpus->name && *gpus->vendor && *gpus->api);
    a_layer_runs_on(gpus);
}
