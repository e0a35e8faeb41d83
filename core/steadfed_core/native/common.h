/* What the kernels share. They are compiled once for each width of vector register: see scripts/build_hook.py.
 *
 * Loops have fixed lengths, for the compiler to vectorise. Every parameter is a 64-bit integer or a pointer.
 */
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Floats in a register, and how many columns of 4 sums fit in the registers beside their operands. */
#ifdef __AVX512F__
#define LANES 16
#define TILE 4
#else
#define LANES 8
#define TILE 3
#endif
#define HALF (LANES / 2)

#define EXPONENT 0x7F800000

typedef int64_t index_t;
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef double doubles __attribute__((vector_size(4 * LANES), aligned(8)));

INLINE index_t least(index_t a, index_t b) { return a < b ? a : b; }

/* Negative for infinity and NaN alone, whose full exponent carries into the sign. */
INLINE int32_t carry_of(int32_t bits) { return (uint32_t)(bits & EXPONENT) + (1 << 23); }

INLINE float total(floats lanes) {
    typedef float quarter __attribute__((vector_size(16)));
    union {
        floats whole;
        quarter parts[LANES / 4];
    } split = {lanes};
    quarter sum = split.parts[0] + split.parts[1];
#if LANES == 16
    sum += split.parts[2] + split.parts[3];
#endif
    sum += (quarter){sum[2], sum[3], sum[0], sum[1]};
    return sum[0] + sum[1];
}

/* The inner products of 4 rows with TILE rows, over `count` values, which is a multiple of LANES.
 * Meanwhile it fetches half as many values from `next`. */
INLINE void products(float out[4][TILE], const float *const *a, const float *const *b, index_t count,
                     const float *next) {
    floats sums[4][TILE] = {{{0}}};
    for (index_t j = 0; j < count; j += LANES) {
        floats others[TILE];
        __builtin_prefetch(next + j / 2, 0, 2);
#pragma GCC unroll 4
        for (int q = 0; q < TILE; q++) others[q] = *(floats *)(b[q] + j);
#pragma GCC unroll 4
        for (int p = 0; p < 4; p++) {
            floats value = *(floats *)(a[p] + j);
#pragma GCC unroll 4
            for (int q = 0; q < TILE; q++) sums[p][q] += value * others[q];
        }
    }
#pragma GCC unroll 16
    for (int t = 0; t < 4 * TILE; t++) out[t / TILE][t % TILE] = total(sums[t / TILE][t % TILE]);
}
