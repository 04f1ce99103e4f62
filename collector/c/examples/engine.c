/* A toy inference engine. It tracks the weights, which it allocates itself, and takes its scratch
 * memory from vramscope's allocator: on a GPU if there is one, and otherwise in host memory.
 *
 *   make c-library
 *   cc -g collector/c/examples/engine.c -Idist/c/include -Ldist/c/lib -lvramscope \
 *      -Wl,-rpath,"$PWD/dist/c/lib" -o engine
 *   vramscope record -- ./engine */

#include <stdio.h>
#include <stdlib.h>
#include <vramscope.h>

#define MIB ((size_t)1 << 20)
#define LAYERS 4

static vramscope_allocator *allocator;
static void *weights[LAYERS];
static void *prompt_cache;

static void load_model(void) {
    for (int layer = 0; layer < LAYERS; layer++) {
        weights[layer] = malloc(32 * MIB);
        if (!weights[layer]) {
            vramscope_fail("buffer", 32 * MIB);
            exit(1);
        }
        vramscope_add("buffer", weights[layer], 32 * MIB);
    }
}

static void drop_prompt_cache(size_t bytes, void *context) {
    (void)bytes, (void)context;
    vramscope_free(allocator, prompt_cache);
    prompt_cache = NULL;
}

static void decode(size_t tokens) {
    vramscope_tag_begin("attention");
    void *scores = vramscope_allocate(allocator, tokens * tokens * 4, NULL);
    vramscope_tag_end();
    printf("%zu tokens: %s\n", tokens, scores ? "done" : vramscope_last_error());
    vramscope_free(allocator, scores);
}

int main(void) {
    vramscope_settings settings = {.limit = 80 * MIB};
    allocator = vramscope_allocator_cuda(0, &settings);
    if (!allocator) allocator = vramscope_allocator_host(&settings);
    if (!allocator) {
        fprintf(stderr, "%s\n", vramscope_last_error());
        return 1;
    }
    vramscope_on_pressure(allocator, drop_prompt_cache, NULL);

    vramscope_set_device("engine:0");
    vramscope_mark("load");
    load_model();
    prompt_cache = vramscope_allocate(allocator, 24 * MIB, NULL);
    vramscope_report("after model load");

    vramscope_mark("decode");
    for (size_t tokens = 2048; tokens <= 8192; tokens *= 2) decode(tokens);

    for (int layer = 0; layer < LAYERS; layer++) {
        vramscope_delete(weights[layer]);
        free(weights[layer]);
    }
    vramscope_allocator_destroy(allocator);
    return 0;
}
