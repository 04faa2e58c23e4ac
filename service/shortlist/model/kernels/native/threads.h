// How the threads of one operation divide its work.
#pragma once

#include <stdatomic.h>

#include "scalars.h"

typedef struct {
    int index, count;
} Thread;

typedef struct {
    int first, end;
} Range;

INLINE Range share_of(int items, Thread thread) {
    return (Range){(int)((int64_t)items * thread.index / thread.count),
                   (int)((int64_t)items * (thread.index + 1) / thread.count)};
}

// How many tasks of one thread's share have been taken. An array of these has one more than there
// are threads, to count those that have finished. All are zero before and after an operation.
typedef struct {
    _Alignas(CACHE_LINE) atomic_int value;
} Counter;

// One thread's view of numbered tasks. A thread takes its own share in order, so that it reads
// memory in order, and then it helps with the shares of the others.
typedef struct {
    Counter *taken;
    int count;
    Thread thread;
    int shares_done;
} Tasks;

// The next task's number, or -1 if none is left. After -1, this thread must not ask again.
INLINE int next_task(Tasks *tasks) {
    const int threads = tasks->thread.count;
    for (; tasks->shares_done < threads; tasks->shares_done++) {
        const int owner = (tasks->thread.index + tasks->shares_done) % threads;
        const Range share = share_of(tasks->count, (Thread){owner, threads});
        atomic_int *taken = &tasks->taken[owner].value;
        if (share.first + *taken >= share.end) continue; // Reading is cheaper than adding.
        const int task = share.first + atomic_fetch_add_explicit(taken, 1, memory_order_relaxed);
        if (task < share.end) return task;
    }
    if (++tasks->taken[threads].value == threads)
        for (int i = 0; i <= threads; i++)
            atomic_store_explicit(&tasks->taken[i].value, 0, memory_order_relaxed);
    return -1;
}
