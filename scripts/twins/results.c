// Usage: results MODEL TEXT
// Writes, as raw floats, llama.cpp's ids for the text and then the model's result for them: the
// pooled embedding or score if it pools, or else the logits after the last.

#include <string.h>

#include "open.h"

int main(int argc, char **argv) {
    struct llama_context *context = open_model(argv[1], NULL);
    const struct llama_model *model = llama_get_model(context);
    llama_token tokens[512];
    int count = llama_tokenize(llama_model_get_vocab(model), argv[2], strlen(argv[2]), tokens, 512, true, true);
    for (int at = 0; at < count; at++) fwrite(&(float){tokens[at]}, sizeof(float), 1, stdout);

    enum llama_pooling_type pooling = llama_pooling_type(context);
    if (llama_model_n_cls_out(model) == 1 && llama_model_cls_label(model, 0)) pooling = LLAMA_POOLING_TYPE_RANK;
    struct llama_context_params options = llama_context_default_params();
    options.pooling_type = pooling;
    options.embeddings = pooling != LLAMA_POOLING_TYPE_NONE;
    options.n_threads = options.n_threads_batch = 1;
    context = llama_init_from_model((struct llama_model *)model, options);

    struct llama_batch batch = llama_batch_get_one(tokens, count);
    if (llama_model_has_encoder(model) && llama_encode(context, batch)) return 1;
    if (llama_decode(context, batch)) return 1;
    if (options.embeddings) {
        size_t width = pooling == LLAMA_POOLING_TYPE_RANK ? 1 : llama_model_n_embd_out(model);
        fwrite(llama_get_embeddings_seq(context, 0), sizeof(float), width, stdout);
    } else {
        write_logits(context);
    }
    return 0;
}
