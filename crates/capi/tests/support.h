// Checks, and what several tests need. Tests run in the repository's tests folder.
#pragma once

#include <chaski.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "oracle.h"

#define LLAMA "twins/llama/model.gguf"
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
// The twins' weights and keys are half floats.
#define TOLERANCE 0.01

#define CHECK(holds) \
    do { \
        if (!(holds)) { \
            fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #holds, chaski_last_error()); \
            abort(); \
        } \
    } while (0)
#define OK(call) CHECK((call) == CHASKI_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(chaski_last_error(), words))
#define INVALID(call, words) FAILS(call, CHASKI_INVALID, words)

typedef struct {
    uint32_t id;
    double logprob;
} Likely;

static const uint32_t TOKENS[] = TEXT_TOKENS;
static const Likely PLAIN[] = LIKELIEST;
static const Likely ADAPTED[] = LORA_LIKELIEST;
static const ChaskiPrompt PROMPT = {.text = TEXT};

extern const char *scratch;

// They last until the next call.
ChaskiOptions *options(const char *json);
ChaskiModel *load(const char *path);
// It holds the only reference to its model.
ChaskiEngine *start_engine(const char *path, const char *json);
ChaskiSummary summary_of(const ChaskiReply *reply);

void test_models(void);
void test_contexts(void);
void test_engines(void);
void test_gpus(void);
void test_misuse(void);
