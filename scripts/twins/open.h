// What the programs that ask llama.cpp for results share.

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

// A context with an unrounded cache. With a `target`, it is for that one's prediction head.
static struct llama_context *open_model(const char *path, struct llama_context *target) {
    llama_backend_init();
    struct llama_model_params loading = llama_model_default_params();
    loading.load_mtp = target != NULL;
    struct llama_model *model = llama_model_load_from_file(path, loading);
    struct llama_context_params options = llama_context_default_params();
    options.type_k = options.type_v = GGML_TYPE_F32;
    options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    options.n_threads = options.n_threads_batch = 1;
    if (target) {
        options.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
        options.ctx_other = target;
    }
    struct llama_context *context = model ? llama_init_from_model(model, options) : NULL;
    if (!context) exit(1);
    return context;
}

static void write_logits(struct llama_context *context) {
    size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    fwrite(llama_get_logits_ith(context, -1), sizeof(float), vocabulary, stdout);
}
