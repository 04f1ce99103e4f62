/* Each function is one use of the library, chosen by the first argument. It is C and C++ alike. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <poll.h>
#include <signal.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vramscope.h>

#define MIB ((size_t)1 << 20)
#define AT(address) ((void *)(uintptr_t)(address))
#define CHECK(condition) \
    if (!(condition)) printf("line %d: %s (%s)\n", __LINE__, #condition, vramscope_last_error()), exit(9)

static void basics(void) {
    vramscope_set_device("sycl:0");
    vramscope_phase_begin("load");
    vramscope_add("buffer", AT(1), 100 * MIB);
    vramscope_add("buffer", AT(1), 70 * MIB);
    vramscope_phase_end();
    vramscope_delete(AT(99));
    size_t shape[] = {2, 3};
    const char *tags[] = {"layer", "7", NULL};
    vramscope_details details = {"matmul", "f16", shape, 2, tags};
    vramscope_tag_begin("kv");
    vramscope_add_detailed("pool", AT(2), 20 * MIB, &details);
    vramscope_tag_end();
    vramscope_pause();
    vramscope_add("pool", AT(3), 500 * MIB);
    vramscope_resume();
    vramscope_device_reading(1000 * MIB, 900 * MIB, 0);
    vramscope_device_reading(1000 * MIB, 900 * MIB, 1);
    vramscope_report("loaded");
    vramscope_fail("pool", 950 * MIB);
    printf("%d %d %d\n", vramscope_enabled(), (int)(vramscope_current_bytes() / MIB),
           (int)(vramscope_peak_bytes() / MIB));
}

static void devices(void) {
    vramscope_add("a", AT(1), 10);
    vramscope_add("a", AT(2), 20);
    vramscope_set_device("gpu:1");
    vramscope_delete(AT(1));
    vramscope_add("a", AT(2), 5);
    vramscope_step();
    vramscope_reset();
    CHECK(vramscope_peak_bytes() == 5);
    exit(3);
}

static void odd_arguments(void) {
    const char *key_alone[] = {"key", NULL};
    vramscope_details details = {NULL, NULL, NULL, 5, NULL};
    vramscope_set_device(NULL);
    vramscope_phase_end(), vramscope_tag_end();
    vramscope_mark(NULL), vramscope_phase_begin(NULL), vramscope_tag_begin("\xff");
    vramscope_add(NULL, AT(1), 1);
    vramscope_add("\xff\x1b[2J", AT(2), 2);
    vramscope_add("null", NULL, 100);
    vramscope_add("negative", AT(3), (size_t)-1);
    vramscope_add_detailed(NULL, AT(4), 4, NULL);
    vramscope_add_detailed(NULL, AT(5), 8, &details);
    details.tags = key_alone;
    vramscope_add_detailed(NULL, AT(6), 16, &details);
    vramscope_delete(NULL);
    vramscope_device_reading(1, UINT64_MAX, 0);
    vramscope_report(NULL), vramscope_fail(NULL, (size_t)-1);

    CHECK(!*vramscope_last_error());
    CHECK(!vramscope_allocate(NULL, 1, NULL) && strstr(vramscope_last_error(), "null"));
    CHECK(!vramscope_allocator_cuda(-1, NULL) && strstr(vramscope_last_error(), "-1"));
    CHECK(!vramscope_allocator_cuda(4096, NULL));
    CHECK(!vramscope_free(NULL, AT(1)) && !vramscope_allocator_stats(NULL).blocks);
    vramscope_empty_cache(NULL), vramscope_allocator_destroy(NULL);
    vramscope_allocator *host = vramscope_allocator_host(NULL);
    vramscope_pool_end(host, 1), vramscope_pool_release(host, 1);
    vramscope_record_stream(host, AT(1), NULL), vramscope_on_pressure(host, NULL, NULL);
    CHECK(!vramscope_allocate(host, 0, NULL) && !vramscope_free(host, AT(1)));
    CHECK(!vramscope_allocate(host, (size_t)-1, NULL));
    CHECK(strstr(vramscope_last_error(), "out of memory"));
    vramscope_allocator_destroy(host), vramscope_allocator_destroy(host);
}

static vramscope_allocator *allocator;

static void *churn(void *address) {
    for (int round = 0; round < 20000; round++) {
        vramscope_add("churn", address, 8);
        vramscope_delete(address);
        vramscope_free(allocator, vramscope_allocate(allocator, 8, NULL));
    }
    return NULL;
}

static void forks(void) {
    allocator = vramscope_allocator_host(NULL);
    char *mine = (char *)vramscope_allocate(allocator, 1, NULL);
    *mine = 'p';
    pthread_t threads[2];
    for (int at = 0; at < 2; at++) pthread_create(&threads[at], NULL, churn, AT(at + 1));
    for (int child = 0, status; child < 20; child++) {
        if (fork() == 0) {
            CHECK(*mine == 'p' && !vramscope_enabled());
            *mine = 'c';
            vramscope_add("child", AT(7), MIB), vramscope_report("child");
            CHECK(vramscope_allocate(allocator, 4 * MIB, NULL));
            vramscope_allocator_destroy(allocator);
            exit(0);
        }
        CHECK(wait(&status) > 0 && status == 0 && *mine == 'p');
    }
    for (int at = 0; at < 2; at++) pthread_join(threads[at], NULL);
}

static void no_exit_handlers(void) {
    vramscope_add("buffer", AT(1), 42);
    vramscope_flush();
    _exit(0);
}

static void free_it(size_t bytes, void *block) {
    CHECK(bytes == 12 * MIB && vramscope_free(allocator, block));
}

static void *new_stream(void) {
    int (*create)(void **);
    void *stream = NULL, *symbol = dlsym(RTLD_DEFAULT, "cudaStreamCreate");
    memcpy(&create, &symbol, sizeof create);
    CHECK(symbol && create(&stream) == 0);
    return stream;
}

static void cuda(void) {
    vramscope_settings settings;
    memset(&settings, 0, sizeof settings);
    settings.limit = 16 * MIB;
    settings.small_pool.growth = 4 * MIB;
    CHECK(allocator = vramscope_allocator_cuda(0, &settings));
    void *small = vramscope_allocate(allocator, 100, NULL);
    vramscope_stats stats = vramscope_allocator_stats(allocator);
    CHECK(stats.blocks == 1 && stats.requested_bytes == 100 && stats.allocated_bytes == 512);
    CHECK(stats.reserved_bytes == 4 * MIB);

    void *side = new_stream();
    vramscope_record_stream(allocator, small, side);
    CHECK(vramscope_free(allocator, small));
    CHECK(vramscope_allocator_stats(allocator).pending_bytes == 512);

    vramscope_on_pressure(allocator, free_it, vramscope_allocate(allocator, 8 * MIB, NULL));
    CHECK(vramscope_free(allocator, vramscope_allocate(allocator, 12 * MIB, NULL)));
    vramscope_on_pressure(allocator, NULL, NULL);
    CHECK(!vramscope_allocate(allocator, 18 * MIB, NULL) && strstr(vramscope_last_error(), "limit"));

    vramscope_empty_cache(allocator);
    vramscope_pool_begin(allocator, 5, &side, 1);
    CHECK(vramscope_free(allocator, vramscope_allocate(allocator, 2 * MIB, side)));
    CHECK(vramscope_free(allocator, vramscope_allocate(allocator, 4 * MIB, NULL)));
    vramscope_pool_end(allocator, 5);
    vramscope_empty_cache(allocator);
    CHECK(vramscope_allocator_stats(allocator).reserved_bytes == 2 * MIB);
    vramscope_pool_release(allocator, 5);
    vramscope_empty_cache(allocator);
    stats = vramscope_allocator_stats(allocator);
    CHECK(stats.reserved_bytes == 0 && stats.peak_requested_bytes == 12 * MIB && stats.refusals == 1);
    vramscope_allocator_destroy(allocator);

    settings.spill = 1, settings.host_margin = 1;
    allocator = vramscope_allocator_cuda(0, &settings);
    CHECK(vramscope_allocate(allocator, 18 * MIB, NULL));
    stats = vramscope_allocator_stats(allocator);
    CHECK(stats.spills == 1 && stats.spilled_bytes == 18 * MIB);
}

static void killed(void) {
    for (char *at = (char *)1; at <= (char *)200; at++) {
        vramscope_add("tick", at, 1);
        poll(NULL, 0, 10);
    }
    raise(SIGKILL);
}

int main(int count, char **words) {
#define SCENARIO(name) \
    if (count == 2 && !strcmp(words[1], #name)) return name(), 0
    SCENARIO(basics);
    SCENARIO(devices);
    SCENARIO(odd_arguments);
    SCENARIO(forks);
    SCENARIO(no_exit_handlers);
    SCENARIO(killed);
    SCENARIO(cuda);
    return 2;
}
