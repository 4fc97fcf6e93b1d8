// Usage: logits MODEL TOKEN...
// Writes llama.cpp's logits after each token to stdout, as raw floats.

#include "open.h"

int main(int argc, char **argv) {
    struct llama_context *context = open_model(argv[1], NULL);
    for (int at = 2; at < argc; at++) {
        llama_token token = atoi(argv[at]);
        if (llama_decode(context, llama_batch_get_one(&token, 1))) return 1;
        write_logits(context);
    }
    return 0;
}
