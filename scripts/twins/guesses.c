// Usage: guesses MODEL HEAD TOKEN...
// Writes the logits of llama.cpp's prediction head to stdout, as raw floats. For each token but the
// first and the last there are two rows: from the model's hidden state, and then for the next token,
// from the head's own. HEAD is MODEL unless the head is a companion, which shares the model's cache.

#include "open.h"
#include <string.h>

static void run(struct llama_context *context, llama_token token, llama_pos position, const float *before, size_t width) {
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    int32_t row = llama_batch_ext_add_token(batch, 0, token);
    llama_batch_ext_set_pos(batch, row, (llama_pos[]){position, position, position, 0});
    llama_batch_ext_set_output_logits(batch, row, true);
    if (before) llama_batch_ext_set_embd_state(batch, row, (struct llama_embd){before, 1, width});
    if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch)) exit(1);
    llama_batch_ext_free(batch);
}

int main(int argc, char **argv) {
    bool is_companion = strcmp(argv[1], argv[2]);
    struct llama_context *model = open_model(argv[1], NULL), *head = open_model(argv[2], model);
    llama_set_embeddings_nextn(model, true, false);
    llama_set_embeddings_nextn(head, true, true);
    size_t width = llama_model_n_embd(llama_get_model(model));
    float *before = calloc(width, sizeof(float)), *own = calloc(width, sizeof(float));
    for (int position = 0; position + 4 < argc; position++) {
        llama_token token = atoi(argv[position + 3]), next = atoi(argv[position + 4]);
        if (position > 0 || !is_companion) run(head, token, position, before, width);
        if (position > 0) {
            write_logits(head);
            memcpy(own, llama_get_embeddings_nextn_ith(head, 0), width * sizeof(float));
            run(head, next, position + !is_companion, own, width);
            write_logits(head);
            if (!is_companion) llama_memory_seq_rm(llama_get_memory(head), 0, position + 1, -1);
        }
        run(model, token, position, NULL, 0);
        memcpy(before, llama_get_embeddings_nextn_ith(model, 0), width * sizeof(float));
    }
    return 0;
}
