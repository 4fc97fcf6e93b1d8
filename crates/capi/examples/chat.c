// Streams a model's answer to a question:  chat MODEL QUESTION

#include <chaski.h>
#include <stdio.h>

static bool print_token(const ChaskiToken *token, void *file) {
    // Returning false stops the reply, here if nobody reads it any more.
    return fwrite(token->text, 1, token->text_length, file) == token->text_length && fflush(file) == 0;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    ChaskiMessage messages[] = {{.role = "user", .content = argv[2]}};
    ChaskiPrompt prompt = {.messages = messages, .message_count = 1};
    ChaskiModel *model = NULL;
    ChaskiEngine *engine = NULL;
    ChaskiOptions *options = NULL;
    ChaskiReply *reply = NULL;
    ChaskiSummary summary;

    // CHASKI_OK is 0, so the first failure ends the chain.
    bool failed = chaski_model_load(argv[1], NULL, &model)
        || chaski_engine_new(model, NULL, &engine)
        || chaski_options_new("{\"temperature\": 0.2, \"max_tokens\": 200}", &options)
        || chaski_generate(engine, &prompt, options, print_token, stdout, &reply)
        || chaski_reply_summary(reply, &summary);
    if (failed) {
        fprintf(stderr, "error: %s\n", chaski_last_error());
    } else {
        fprintf(stderr, "\n%zu tokens in %.2f s\n", summary.token_count, summary.generation_seconds);
    }

    chaski_reply_free(reply);
    chaski_options_free(options);
    chaski_engine_free(engine);
    chaski_model_free(model);
    return failed;
}
