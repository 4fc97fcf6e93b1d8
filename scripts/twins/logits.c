// Usage: logits MODEL TOKEN...
// Writes llama.cpp's logits after each token to stdout, as raw floats, with an unrounded cache.

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    struct llama_context_params options = llama_context_default_params();
    options.type_k = options.type_v = GGML_TYPE_F32;
    options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    options.n_threads = options.n_threads_batch = 1;
    struct llama_context *context = model ? llama_init_from_model(model, options) : NULL;
    if (!context) return 1;
    size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int at = 2; at < argc; at++) {
        llama_token token = atoi(argv[at]);
        if (llama_decode(context, llama_batch_get_one(&token, 1))) return 1;
        fwrite(llama_get_logits_ith(context, -1), sizeof(float), vocabulary, stdout);
    }
    return 0;
}
