/* vramscope for C and C++: track your own allocations, or allocate through vramscope's allocator.
 *
 * Link with -lvramscope, and compile with -g to see lines in the report. Any thread may call any
 * function. Strings are copied, and may be NULL. Sizes are bytes. */

#ifndef VRAMSCOPE_H
#define VRAMSCOPE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Tracking ----
 *
 * It is off, and a call costs one branch, unless the first call finds VRAMSCOPE_OUT (a capture to
 * write) or VRAMSCOPE_LOG (peaks or all) set, or the program runs under `vramscope record`.
 * The capture is completed at exit. A forked child records nothing. */

int vramscope_enabled(void);

/* Names the device of this thread's later calls, such as "sycl:0". A thread that names none uses
 * the first device of the process, which is "gpu:0" if none was named before it was needed. */
void vramscope_set_device(const char *id);

/* Call it after allocating. `kind` is your word for the memory, such as "buffer". It replaces a
 * live allocation at `pointer`. A null pointer is ignored. */
void vramscope_add(const char *kind, const void *pointer, size_t bytes);

/* Zero it, and set what you know. */
typedef struct vramscope_details {
    const char *operation;
    const char *dtype;
    const size_t *shape;
    size_t dimensions;
    /* Key, value, key, value, and so on, ending in NULL. */
    const char *const *tags;
} vramscope_details;

void vramscope_add_detailed(const char *kind, const void *pointer, size_t bytes,
                            const vramscope_details *details);

/* Call it before freeing, whatever the thread's device. An unknown pointer is ignored. */
void vramscope_delete(const void *pointer);

/* An allocation has failed. This prints a line to standard error even when tracking is off. */
void vramscope_fail(const char *kind, size_t bytes);

/* Prints each device's use and peak, by kind, and puts `tag` among the capture's events. */
void vramscope_report(const char *tag);

/* What the driver says of the thread's device. `shared_memory`: it uses the system's own memory. */
void vramscope_device_reading(uint64_t total_bytes, uint64_t free_bytes, int shared_memory);

/* Begins a phase that lasts until the next mark, or to the end of the enclosing phase. */
void vramscope_mark(const char *name);

/* Phases belong to the process, and tags to the thread. Both nest, and each ends on the thread
 * that began it. An end with no beginning is ignored. */
void vramscope_phase_begin(const char *name);
void vramscope_phase_end(void);
void vramscope_tag_begin(const char *name);
void vramscope_tag_end(void);

/* Ends a step of the program's loop. */
void vramscope_step(void);

/* While paused, new allocations are left out. Frees and failures are still recorded. */
void vramscope_pause(void);
void vramscope_resume(void);

/* Starts a new run, with new peaks and totals. What is alive stays. */
void vramscope_reset(void);

/* Over all devices. 0 when tracking is off. */
uint64_t vramscope_current_bytes(void);
uint64_t vramscope_peak_bytes(void);

/* Returns when everything so far is in the file: for a program that leaves by _exit or exec. */
void vramscope_flush(void);

/* ---- The allocator ----
 *
 * It works whether tracking is on or off; when on, all that it does is recorded. A `stream` is a
 * CUstream or cudaStream_t, and NULL is the default stream. */

typedef struct vramscope_allocator vramscope_allocator;

typedef struct vramscope_pool_settings {
    uint64_t max_size;       /* the largest request that it serves */
    uint64_t growth;         /* the least that it grows by */
    uint64_t pre_allocation; /* taken at the first request */
} vramscope_pool_settings;

/* A field that is 0 takes its default. */
typedef struct vramscope_settings {
    uint64_t limit;       /* the most to take from the device */
    int spill;            /* serve what does not fit from outside the device's memory */
    uint64_t host_margin; /* the RAM that spilling leaves to the system */
    vramscope_pool_settings small_pool;
    vramscope_pool_settings mid_pool;
} vramscope_settings;

typedef struct vramscope_stats {
    uint64_t blocks;
    uint64_t requested_bytes, peak_requested_bytes;
    uint64_t allocated_bytes, peak_allocated_bytes; /* with padding */
    uint64_t reserved_bytes, peak_reserved_bytes;
    uint64_t pending_bytes; /* freed, but waiting for another stream */
    uint64_t spilled_bytes;
    uint64_t driver_calls, recoveries, spills, refusals;
} vramscope_stats;

/* For a GPU, in its primary context, or for the system's memory. `settings` may be NULL.
 * They return NULL on failure. */
vramscope_allocator *vramscope_allocator_cuda(int ordinal, const vramscope_settings *settings);
vramscope_allocator *vramscope_allocator_host(const vramscope_settings *settings);

/* Gives back all its memory, live blocks too. No other thread may be using it. */
void vramscope_allocator_destroy(vramscope_allocator *allocator);

/* Aligned to 512. NULL on failure, and for 0 bytes. Running out is also printed. */
void *vramscope_allocate(vramscope_allocator *allocator, size_t bytes, void *stream);

/* The block's work may still be running. Returns 0 if there is no such block. */
int vramscope_free(vramscope_allocator *allocator, void *pointer);

/* The block is also used on `stream`, which must exist until it has passed the block's free. */
void vramscope_record_stream(vramscope_allocator *allocator, const void *pointer, void *stream);

/* Begin before a graph's capture, and end after it. In between, requests on `streams` (with a
 * count of 0, on any stream) come from the pool, whose addresses stay valid for replay. Release it
 * once for each beginning, when that graph will not be replayed again. `pool` is any number. */
void vramscope_pool_begin(vramscope_allocator *allocator, uint64_t pool, void *const *streams,
                          size_t count);
void vramscope_pool_end(vramscope_allocator *allocator, uint64_t pool);
void vramscope_pool_release(vramscope_allocator *allocator, uint64_t pool);

/* Waits for the device, and gives back all that no block or graph needs. */
void vramscope_empty_cache(vramscope_allocator *allocator);

/* `callback` is told the size of a request that does not fit, on the thread that made it, and may
 * free blocks. It must not throw. NULL removes it. */
void vramscope_on_pressure(vramscope_allocator *allocator,
                           void (*callback)(size_t bytes, void *context), void *context);

vramscope_stats vramscope_allocator_stats(vramscope_allocator *allocator);

/* Why this thread's latest failing call failed, or "". Valid until its next failure. */
const char *vramscope_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
