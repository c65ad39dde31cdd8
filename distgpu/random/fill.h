/* Uniform and normal arrays. The cell with the flat global index n is value n % DG_VALUES of the Philox block
 * n / DG_VALUES. docs/random.md defines the values, and a seed must give the same ones in every release. */

#include "kernel/philox.h"

#define DG_VALUES ((int32_t)(16 / sizeof(Real)))

DG_FN float dg_unitf(uint32_t word) { return (float)(int32_t)(word >> 8) * 0x1p-24f; }

/* In two parts, since few vector units convert 64-bit integers. */
DG_FN double dg_unit(uint32_t high, uint32_t low) {
    return fma((double)(int32_t)(high >> 1), 0x1p-31, (double)(int32_t)((high & 1) << 21 | low >> 11) * 0x1p-53);
}

/* 1 plus the top 52 bits as a fraction. */
DG_FN double dg_one_to_two(uint64_t bits) { return dg_bits_double((uint64_t)0x3ff << 52 | bits >> 12); }

DG_FN void dg_uniform_float32(dg_words bits, float* values) {
    values[0] = dg_unitf(bits.x);
    values[1] = dg_unitf(bits.y);
    values[2] = dg_unitf(bits.z);
    values[3] = dg_unitf(bits.w);
}

DG_FN void dg_uniform_float64(dg_words bits, double* values) {
    values[0] = dg_unit(bits.y, bits.x);
    values[1] = dg_unit(bits.w, bits.z);
}

DG_FN void dg_normal_float32(dg_words bits, float* values) {
    dg_normal_pair(bits.x, bits.y, values, values + 1);
    dg_normal_pair(bits.z, bits.w, values + 2, values + 3);
}

DG_FN void dg_normal_float64(dg_words bits, double* values) {
    const double u = dg_one_to_two((uint64_t)bits.y << 32 | bits.x) - (1.0 - 0x1p-53);
    const int32_t k = dg_binade(u);
    const double radius = sqrt(-2.0 * dg_log_reduced(dg_unscale(u, k) - 1.0, k));
    /* An eighth of a turn on, the top two bits are the nearest right angle. */
    const uint32_t turn = bits.w + 0x20000000u;
    double s, c;
    dg_sincos_reduced((dg_one_to_two(((uint64_t)turn << 32 | bits.z) << 2) - 1.5) * DG_HALF_PI, turn >> 30, &s, &c);
    values[0] = radius * c;
    values[1] = radius * s;
}

#if DG_GPU
/* One store, where separate ones would each write a part of every sector. NVRTC splits an assignment up again. */
#if defined(__HIP__) || defined(__HIPCC_RTC__)
#define DG_STORE(to, vector) (*(to) = (vector))
#else
#define DG_STORE __stwb
#endif
DG_FN void dg_store_aligned(float* to, const float* x) { DG_STORE((float4*)to, make_float4(x[0], x[1], x[2], x[3])); }
DG_FN void dg_store_aligned(double* to, const double* x) { DG_STORE((double2*)to, make_double2(x[0], x[1])); }
#endif

/* Write one batch of a run: `length` cells that follow one another in memory, and in the global array from `first`.
 * The batches start at the Philox block of the run's first cell, so the first and the last may stick out. */
DG_FN void dg_fill_batch(Real* run, int64_t first, int64_t length, int64_t number, uint64_t seed, uint32_t step) {
    const int32_t size = DG_BATCH * DG_VALUES;
    const uint64_t block = (uint64_t)first / DG_VALUES + number * DG_BATCH;
    const int64_t at = number * size - (first & (DG_VALUES - 1));
    Real batch[DG_BATCH * DG_VALUES];
    for (int32_t n = 0; n < DG_BATCH; n++) DG_DRAW(dg_philox(seed, block + n, step, DG_PURPOSE), batch + n * DG_VALUES);
    if (at < 0 || at + size > length) {
        for (int32_t n = 0; n < size; n++) {
            if ((uint64_t)(at + n) < (uint64_t)length) run[at + n] = batch[n];
        }
#if DG_GPU
    } else if ((uint64_t)(run + at) % 16 == 0) {
        for (int32_t n = 0; n < size; n += DG_VALUES) dg_store_aligned(run + at + n, batch + n);
#endif
    } else {
        for (int32_t n = 0; n < size; n++) run[at + n] = batch[n];
    }
}
