// A barrier that spins and then sleeps.
//
// On a busy machine, the thread that is awaited may need this very core. Spinning on would keep it
// out, and yielding would hand a whole time slice to some other process.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    atomic_uint arrived, round, sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t next_round;
} Barrier;

#define NEW_BARRIER {.mutex = PTHREAD_MUTEX_INITIALIZER, .next_round = PTHREAD_COND_INITIALIZER}

static inline void wait_for_all(Barrier *barrier, int threads, int spins) {
    unsigned round = barrier->round;
    if (++barrier->arrived == (unsigned)threads) {
        barrier->arrived = 0;
        barrier->round++;
        if (barrier->sleepers) {
            pthread_mutex_lock(&barrier->mutex);
            pthread_mutex_unlock(&barrier->mutex); // Each sleeper now waits, or sees the new round.
            pthread_cond_broadcast(&barrier->next_round);
        }
        return;
    }
    while (spins--)
        if (barrier->round != round) return;
    pthread_mutex_lock(&barrier->mutex);
    barrier->sleepers++;
    while (barrier->round == round) pthread_cond_wait(&barrier->next_round, &barrier->mutex);
    barrier->sleepers--;
    pthread_mutex_unlock(&barrier->mutex);
}
