/* atomic_add(pointer, value), atomic_max and atomic_min for 32- and 64-bit integers and floats. They return the
 * former value. */
#ifndef DG_ATOMICS_H
#define DG_ATOMICS_H
#include "numbers.h"

#if DG_GPU
#define DG_ATOMIC_ADD(T, Native, suffix) \
    DG_FN T dg_atomic_add(T* p, T x) { return (T)atomicAdd((Native*)p, (Native)x); }
#define DG_ATOMIC_ADD_FLOAT(T, Bits, to_bits, from_bits) DG_ATOMIC_ADD(T, T, T)
#define atomic_add dg_atomic_add

#elif DG_OPENCL
#define DG_ATOMIC_ADD(T, Native, suffix)                                                \
    DG_FN __attribute__((overloadable)) T dg_atomic_add(T* p, T x) {                    \
        return (T)atom_add((volatile __global Native*)p, (Native)x);                    \
    }
#define DG_ATOMIC_ADD_FLOAT(T, Bits, to_bits, from_bits)                                \
    DG_FN __attribute__((overloadable)) T dg_atomic_add(T* p, T x) {                    \
        volatile __global Bits* word = (volatile __global Bits*)p;                      \
        Bits seen = *word, expected;                                                    \
        do {                                                                            \
            expected = seen;                                                            \
            seen = atom_cmpxchg(word, expected, to_bits(from_bits(expected) + x));      \
        } while (seen != expected);                                                     \
        return from_bits(seen);                                                         \
    }
#undef atomic_add
#define atomic_add dg_atomic_add

#else
#define DG_ATOMIC_ADD(T, Native, suffix) \
    DG_FN T dg_atomic_add_##suffix(T* p, T x) { return __atomic_fetch_add(p, x, __ATOMIC_RELAXED); }
#define DG_ATOMIC_ADD_FLOAT(T, Bits, to_bits, from_bits)                                              \
    DG_FN T dg_atomic_add_##T(T* p, T x) {                                                            \
        Bits seen = __atomic_load_n((Bits*)p, __ATOMIC_RELAXED);                                      \
        while (!__atomic_compare_exchange_n((Bits*)p, &seen, to_bits(from_bits(seen) + x), true,      \
                                            __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}                   \
        return from_bits(seen);                                                                       \
    }
#define atomic_add(p, x) DG_ATOMIC(dg_atomic_add, p)(p, x)
#endif

#if DG_HOST
#define DG_ATOMIC(name, p)                                                                             \
    _Generic(*(p), int32_t: name##_i32, uint32_t: name##_u32, int64_t: name##_i64, uint64_t: name##_u64, \
             float: name##_float, double: name##_double)
#else
#define DG_ATOMIC(name, p) name
#endif

DG_ATOMIC_ADD(int32_t, uint32_t, i32)
DG_ATOMIC_ADD(uint32_t, uint32_t, u32)
DG_ATOMIC_ADD(int64_t, uint64_t, i64)
DG_ATOMIC_ADD(uint64_t, uint64_t, u64)
DG_ATOMIC_ADD_FLOAT(float, uint32_t, dg_float_bits, dg_bits_float)
DG_ATOMIC_ADD_FLOAT(double, uint64_t, dg_double_bits, dg_bits_double)

/* Floats take the order of dg.max: a NaN wins, and -0 < +0. Most calls change nothing, and so only read. */
#if DG_GPU
#define DG_EXTREME DG_FN
#define DG_EXTREME_NAME(name, suffix) dg_atomic_##name
#define DG_SWAP_IF(Bits, p, expected, wanted) atomicCAS((Bits*)(p), expected, wanted)
#define DG_PEEK(Bits, p) (*(volatile Bits*)(p))
#elif DG_OPENCL
#define DG_EXTREME DG_FN __attribute__((overloadable))
#define DG_EXTREME_NAME(name, suffix) dg_atomic_##name
#define DG_SWAP_IF(Bits, p, expected, wanted) atom_cmpxchg((volatile __global Bits*)(p), expected, wanted)
#define DG_PEEK(Bits, p) (*(volatile __global Bits*)(p))
#else
#define DG_EXTREME DG_FN
#define DG_EXTREME_NAME(name, suffix) dg_atomic_##name##_##suffix
#define DG_SWAP_IF(Bits, p, expected, wanted) __sync_val_compare_and_swap((Bits*)(p), expected, wanted)
#define DG_PEEK(Bits, p) __atomic_load_n((Bits*)(p), __ATOMIC_RELAXED)
#endif

#define DG_ATOMIC_EXTREME(name, beats, last, T, suffix, Bits, to_bits, from_bits, key)       \
    DG_EXTREME T DG_EXTREME_NAME(name, suffix)(T* p, T x) {                                  \
        Bits seen = DG_PEEK(Bits, p), expected;                                              \
        do {                                                                                 \
            expected = seen;                                                                 \
            if (key(x, last) beats key(from_bits(seen), last)) seen = DG_SWAP_IF(Bits, p, expected, to_bits(x)); \
        } while (seen != expected);                                                          \
        return from_bits(seen);                                                              \
    }
#define DG_ITSELF(x, last) (x)
#define DG_ATOMIC_EXTREMES(...) DG_ATOMIC_EXTREME(max, >, true, __VA_ARGS__) DG_ATOMIC_EXTREME(min, <, false, __VA_ARGS__)
DG_ATOMIC_EXTREMES(int32_t, i32, uint32_t, (uint32_t), (int32_t), DG_ITSELF)
DG_ATOMIC_EXTREMES(uint32_t, u32, uint32_t, , , DG_ITSELF)
DG_ATOMIC_EXTREMES(int64_t, i64, uint64_t, (uint64_t), (int64_t), DG_ITSELF)
DG_ATOMIC_EXTREMES(uint64_t, u64, uint64_t, , , DG_ITSELF)
DG_ATOMIC_EXTREMES(float, float, uint32_t, dg_float_bits, dg_bits_float, dg_order32)
DG_ATOMIC_EXTREMES(double, double, uint64_t, dg_double_bits, dg_bits_double, dg_order64)

#undef atomic_max
#undef atomic_min
#define atomic_max(p, x) DG_ATOMIC(dg_atomic_max, p)(p, x)
#define atomic_min(p, x) DG_ATOMIC(dg_atomic_min, p)(p, x)

#endif
