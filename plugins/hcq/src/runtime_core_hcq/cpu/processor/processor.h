/* The command processor of the cpu device: in-order queues of packets, advanced by
 * whichever thread is at hand. Nothing declared here touches Python. */
#ifndef RUNTIME_CORE_PROCESSOR_H
#define RUNTIME_CORE_PROCESSOR_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A packet is a header word (opcode | length in words << 8) and its fields. */
enum Opcode {
    OP_EXEC = 1,  /* program, grid x, y, z, then the kernel's arguments */
    OP_COPY,      /* destination, source, bytes */
    OP_FILL,      /* destination, bytes, the element repeated over 8 bytes */
    OP_UPLOAD,    /* destination, bytes, then the data */
    OP_TIMESTAMP, /* where to put the time in nanoseconds */
    /* From here on, packets steer the queue and are no work. */
    OP_WAIT,    /* signal, value */
    OP_SIGNAL,  /* signal, value */
    OP_POST,    /* a ring's entries, position, address, bytes */
    OP_DELIVER, /* receive entries, send entries, position; fills in the next OP_COPY */
};

enum { QUEUE_DEPTH = 1024, RING_DEPTH = 8, INLINE_VALUES = 24, CACHE_LINE = 64 };

/* Signals are recycled but never unmapped, as a thread that looks for work may still
 * read one that a queue has just passed. */
typedef struct Signal {
    _Alignas(CACHE_LINE) _Atomic int64_t value;
    /* That of the queue that set it. Its waiters fail too. */
    _Atomic(const char *) failure;
    struct Signal *next_free;
} Signal;

/* Address space, not memory: pages are touched only by kernels that need them. */
#define SCRATCH_NBYTES ((size_t)64 << 20)

/* Runs groups [first, last) of the grid that starts `args`. */
typedef void KernelFunction(const uint64_t *args, uint64_t first, uint64_t last,
                            void *scratch);

typedef struct {
    KernelFunction *function;
    uint64_t cost_ns; /* of one group; 0 if its loops have unknown lengths */
    /* A launch's size is the greatest of the argument words that `size_words` has a bit
     * for, or 1. Whatever the data, `brief_size / size` groups end soon. */
    uint64_t size_words, brief_size;
    bool needs_scratch;
    _Atomic uint64_t measured_ns; /* of one group in a recent run; 0 before any */
} Program;

/* words[word] = values[value] + addend, or with `accumulate`, += values[value]. */
typedef struct {
    uint64_t word, value, addend, accumulate;
} Patch;

/* What a stream's submissions have had for one value. */
typedef struct {
    uint64_t first;
    bool varies;
} History;

typedef struct {
    uint64_t *words;
    size_t word_count;
    Patch *patches;
    size_t patch_count;
    bool steers; /* whether it has packets that wait or signal */
    size_t value_count;

    /* For the queue's owner. Most values never change, and their words stay patched. */
    History *history;
    bool has_run;
    Patch *live; /* the patches of the words that depend on a value that varies */
    size_t live_count;
} Stream;

/* Patches are in the order of their words. Each is applied when the queue reaches its
 * packet, so one stream can be in the queue many times with different values, and
 * submitting a long one costs no more than a short one. */
typedef struct {
    Stream *stream;
    uint64_t *values;
    void *owner; /* keeps the stream and its programs alive; opaque here */
    uint64_t inline_values[INLINE_VALUES];
} Submission;

typedef struct Queue {
    struct Queue *next_queue;

    /* One thread at a time makes submissions. */
    _Alignas(CACHE_LINE) _Atomic uint64_t submitted;
    uint64_t interrupted; /* what that was when Ctrl-C last ended a wait */

    /* The timeline signal: the number of submissions that have finished. */
    _Alignas(CACHE_LINE) _Atomic uint64_t timeline;
    /* Held while a thread runs packets. While a packet is shared among threads it
     * passes to the one that finishes the last group. */
    atomic_bool owned;
    size_t cursor, patch; /* the next word and patch of the current submission */
    /* What the next packet waits for, if it has been found to wait. */
    _Atomic(Signal *) awaited;
    _Atomic int64_t awaited_value;
    _Atomic(const char *) failure;
    /* The lowest value of the timeline for which a thread sleeps; 0 if none does. */
    _Atomic uint64_t alarm;

    /* The shared packet. Its groups are the tickets [first, limit). Tickets only
     * grow, so a thread that arrives late can never claim one of another packet. */
    _Alignas(CACHE_LINE) _Atomic uint64_t limit;
    _Atomic uint64_t claimed, finished;
    _Atomic uint64_t first, grain;
    _Atomic uint64_t brief_groups; /* so many are sure to end soon; may be 0 */
    Program *program;
    const uint64_t *args;

    Submission ring[QUEUE_DEPTH];
} Queue;

/* How long a thread goes on with a queue. Zero fields set no limit. */
typedef struct {
    uint64_t until_timeline;
    uint64_t deadline_ns;
    /* Runs only what is sure to end soon, as a thread cannot leave a group for Ctrl-C. */
    bool cautious;
} Shift;

uint64_t now_ns(void);

/* queue.c */

/* Publish the submission at ring[submitted], and run it here if it is short. */
void queue_submit(Queue *queue);
/* Run the short work of every queue here, and leave the rest to the pool. */
void queues_start(void);
/* Only the first cause is kept. It must never be freed. */
void queue_fail(Queue *queue, const char *cause);
bool queue_has_work(Queue *queue);
bool shift_over(Queue *queue, Shift shift);
/* Run packets or groups until none is free, or the shift is over. */
void queue_advance(Queue *queue, Shift shift);

/* pool.c */

extern int pool_seats; /* at most this many threads run long work at once */
extern atomic_bool pool_stopping;
extern _Atomic(Queue *) pool_queues;

void pool_init(int seats);
/* Before any work. A worker that would inherit the first such core gets them all. */
void pool_add_core(int core);
/* Queues are never removed. Callers take turns. */
void pool_add_queue(Queue *queue);
Queue *pool_find_work(void);
/* Make sure that some thread is looking for work, if a seat is free. */
void pool_wake(void);
/* Tell sleeping waiters that a signal has moved, or a queue failed. */
void pool_notify(void);
/* Tell them that a queue's timeline has reached its alarm. */
void pool_sound_alarm(Queue *queue);
/* Wait for a timeline value, until a deadline. Returns whether it was reached. */
bool pool_wait(Queue *queue, uint64_t value, uint64_t deadline_ns, bool help);
/* Sleep until a signal has a value or has failed, or until a deadline. */
void pool_await(Signal *signal, int64_t value, uint64_t deadline_ns);
/* Start no more groups, and give those that run a moment to end. */
void pool_stop(void);

#endif
