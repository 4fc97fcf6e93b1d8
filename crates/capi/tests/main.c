#include "support.h"

const char *scratch;
static ChaskiOptions *last_options;

ChaskiOptions *options(const char *json) {
    chaski_options_free(last_options);
    OK(chaski_options_new(json, &last_options));
    return last_options;
}

ChaskiModel *load(const char *path) {
    ChaskiModel *model;
    OK(chaski_model_load(path, options("{\"threads\": 1, \"device\": \"cpu\"}"), &model));
    return model;
}

ChaskiEngine *start_engine(const char *path, const char *json) {
    ChaskiModel *model = load(path);
    ChaskiEngine *engine;
    OK(chaski_engine_new(model, options(json), &engine));
    chaski_model_free(model);
    return engine;
}

ChaskiSummary summary_of(const ChaskiReply *reply) {
    ChaskiSummary summary;
    OK(chaski_reply_summary(reply, &summary));
    return summary;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    scratch = argv[1];
    test_models();
    test_contexts();
    test_engines();
    test_gpus();
    test_misuse();
    chaski_options_free(last_options);
    puts("The C tests passed.");
    return 0;
}
