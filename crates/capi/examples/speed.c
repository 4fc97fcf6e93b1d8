// The C side of scripts/binding_speed.py:  speed MODEL TOKENS
// For each line of its input it streams TOKENS tokens, and prints the seconds and the sum of the ids.

#define _POSIX_C_SOURCE 200809L
#include <chaski.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void check(ChaskiStatus status) {
    if (status != CHASKI_OK) {
        fprintf(stderr, "error: %s\n", chaski_last_error());
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool add_id(const ChaskiToken *token, void *sum) {
    *(size_t *)sum += token->id;
    return true;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL TOKENS\n", argv[0]);
        return 2;
    }
    ChaskiModel *model;
    ChaskiEngine *engine;
    ChaskiOptions *plain, *greedy;
    check(chaski_options_new("{\"speculation\": false}", &plain));
    check(chaski_options_new("{\"temperature\": 0, \"ignore_eos\": true}", &greedy));
    check(chaski_options_set_json(greedy, "max_tokens", argv[2]));
    check(chaski_model_load(argv[1], NULL, &model));
    check(chaski_engine_new(model, plain, &engine));

    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        line[strcspn(line, "\r\n")] = '\0';
        size_t sum = 0;
        double began = now();
        check(chaski_generate(engine, &(ChaskiPrompt){.text = line}, greedy, add_id, &sum, NULL));
        printf("%.6f %zu\n", now() - began, sum);
        fflush(stdout);
    }

    free(line);
    chaski_options_free(plain);
    chaski_options_free(greedy);
    chaski_engine_free(engine);
    chaski_model_free(model);
    return 0;
}
