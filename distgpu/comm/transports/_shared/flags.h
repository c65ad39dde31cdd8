/* How kernels of different processes signal each other, and how a wait ends when no signal comes.
 *
 * A flag is a count that one rank writes into another's block. The same code runs on the host, where a group
 * has one thread. _block.py lays out the words that are named here. */
#ifndef DG_SHARED_FLAGS_H
#define DG_SHARED_FLAGS_H
#include "kernel/portable.h"
#include "kernel/early.h"

enum { DG_RANKS = 32 };

/* The status lies in host memory. GONE has a bit for each rank that will signal no more, and LIMIT is the
 * timeout in nanoseconds. FAILED gets the rank, plus one, whose signal never came. */
enum { DG_GONE, DG_LIMIT, DG_FAILED };

/* A count from here on means that a wait has been given up, by this rank or by the one that wrote it. */
#define DG_GIVEN_UP ((uint64_t)1 << 62)

enum { DG_ARRIVED, DG_NOT_YET, DG_NEVER };

#if DG_GPU
#define DG_THREAD ((int32_t)threadIdx.x)
#define DG_SYNC() __syncthreads()
#define DG_GROUP_WIDE __shared__
#else
#define DG_THREAD 0
#define DG_SYNC()
#define DG_GROUP_WIDE
#endif
#define DG_EACH_RANK(p, size) for (int32_t p = DG_THREAD; p < (size); p += DG_THREADS)

/* The `patience` of a kernel that waits until it is told to stop, and the same in a graph. */
enum { DG_FOR_EVER = -1, DG_RECORDED = -2 };

#if DG_GPU
/* Never launched. Kernels that started early behind a waiting one could take the room that a peer needs. So only
 * another waiting kernel does, and only once this one has got past its own predecessor. */
extern "C" __global__ void dg_holds_its_successor() {}
#define DG_BEGIN_WAITING_KERNEL() \
    DG_AWAIT_PREDECESSOR();       \
    if (patience == DG_RECORDED) DG_ADMIT_SUCCESSOR()
#endif

/* All at system scope, since the other rank may have another GPU. */
#if DG_GPU && !defined(__HIP__) && !defined(__HIPCC_RTC__)
DG_FN void dg_release(uint64_t* flag, uint64_t value) {
#if __CUDA_ARCH__ >= 700
    asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
#else
    __threadfence_system();
    *(volatile uint64_t*)flag = value;
#endif
}
/* One fence, and then any number of dg_publish, do what a dg_release of each would. */
DG_FN void dg_fence(void) {
#if __CUDA_ARCH__ >= 700
    asm volatile("fence.acq_rel.sys;" ::: "memory");
#else
    __threadfence_system();
#endif
}
DG_FN void dg_publish(uint64_t* flag, uint64_t value) { *(volatile uint64_t*)flag = value; }
DG_FN uint64_t dg_acquire(const uint64_t* flag) {
    uint64_t value;
#if __CUDA_ARCH__ >= 700
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(flag) : "memory");
#else
    value = *(const volatile uint64_t*)flag;
    __threadfence_system();
#endif
    return value;
}
DG_FN uint64_t dg_nanoseconds(void) {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}
#else
DG_FN void dg_release(uint64_t* flag, uint64_t value) { __atomic_store_n(flag, value, __ATOMIC_RELEASE); }
DG_FN void dg_fence(void) { __atomic_thread_fence(__ATOMIC_ACQ_REL); }
DG_FN void dg_publish(uint64_t* flag, uint64_t value) { __atomic_store_n(flag, value, __ATOMIC_RELAXED); }
DG_FN uint64_t dg_acquire(const uint64_t* flag) { return __atomic_load_n(flag, __ATOMIC_ACQUIRE); }
#if DG_GPU
/* The constant clock of AMD's GPUs runs at 100 MHz. */
DG_FN uint64_t dg_nanoseconds(void) { return 10 * (uint64_t)wall_clock64(); }
#else
/* Declared here, since the compile cache takes no source with headers that it cannot see. Clock 1 is monotonic. */
int sched_yield(void), clock_gettime(int, long*);
DG_FN uint64_t dg_nanoseconds(void) {
    long now[2];
    clock_gettime(1, now);
    return (uint64_t)now[0] * 1000000000u + (uint64_t)now[1];
}
#endif
#endif

/* What every waiting kernel takes first. With a `patience` of 0 or more it looks that often, then notes the
 * count and the rank in `awaited` and ends, to be launched again with `resume`. */
#define DG_WAIT_PARAMETERS \
    uint64_t *block, uint64_t *status, int32_t rank, int32_t size, uint64_t *awaited, int32_t patience, int32_t resume
#define DG_WAIT_ARGUMENTS block, status, rank, size, awaited, patience, resume

DG_FN int32_t dg_await(const uint64_t* flag, uint64_t count, int32_t peer, volatile uint64_t* status,
                       volatile uint64_t* awaited, int32_t patience) {
    uint64_t seen, began = 0;
    for (uint32_t looks = 0; (seen = dg_acquire(flag)) < count; looks++) {
        if (patience >= 0 && looks >= (uint32_t)patience) {
            *awaited = count << 8 | (peer + 1);
            return DG_NOT_YET;
        }
        if (looks % 1024 < 1023) continue;
#if DG_HOST
        sched_yield();
#endif
        if (patience >= 0) continue;
        const uint64_t now = dg_nanoseconds();
        if (!began) began = now;
        if ((status[DG_GONE] >> peer & 1) || now - began > status[DG_LIMIT]) {
            /* It may have signalled just before it left. */
            if ((seen = dg_acquire(flag)) < count) seen = DG_GIVEN_UP;
            break;
        }
    }
    if (seen < DG_GIVEN_UP) return DG_ARRIVED;
    if (!status[DG_FAILED]) status[DG_FAILED] = peer + 1;
    return DG_NEVER;
}

#endif
