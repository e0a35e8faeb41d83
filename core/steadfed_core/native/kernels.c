/* The passes over a cohort's float32 rows that robust aggregation makes. Sums are in double.
 *
 * Each function works on the columns [start, stop), so that threads can share a pass. Rows are
 * given as pointers; a null one is all zeros. Loops have fixed lengths, for the compiler to vectorise.
 */
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define KERNEL __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define KERNEL
#endif
#define INLINE static inline __attribute__((always_inline))

/* The callers size their scratch memory by these. */
#define WIDE 256
#define NARROW 32
#define STRIDE (WIDE + 8) /* off a power of two, or the rows evict each other from the cache */

typedef double v4 __attribute__((vector_size(32), aligned(8)));
typedef int64_t index_t;

INLINE index_t least(index_t a, index_t b) { return a < b ? a : b; }

/* Dozens of interleaved streams are more than a processor prefetches by itself. */
INLINE void prefetch(const float *from, int count) {
    for (int j = 0; j < count; j += 16) __builtin_prefetch(from + j, 0, 2);
}

/* Copies `count` of `full` values as doubles, and pads with zeros. */
INLINE void widen(double *restrict to, const float *restrict row, index_t at, index_t count, int full) {
    if (row && count == full) {
        for (int j = 0; j < full; j++) to[j] = row[at + j];
    } else {
        for (int j = 0; j < full; j++) to[j] = row && j < count ? row[at + j] : 0;
    }
}

/* Adds the lower triangle of (rows - centre)(rows - centre)ᵀ to `out`, which is n by n.
 * n is a multiple of 4. Scratch: (n + 3) * STRIDE doubles. */
KERNEL void gram(const float **rows, index_t n, const float *centre, double *out, double *scratch,
                 index_t start, index_t stop) {
    double *middle = scratch + (n + 2) * STRIDE;
    memset(scratch + n * STRIDE, 0, 2 * STRIDE * sizeof(double));
    for (index_t at = start; at < stop; at += WIDE) {
        index_t count = least(WIDE, stop - at), fetched = 0;
        for (index_t i = 0; i < n; i++) widen(scratch + i * STRIDE, rows[i], at, count, WIDE);
        if (centre) {
            widen(middle, centre, at, count, WIDE);
            for (index_t i = 0; i < n; i++)
                for (int j = 0; j < WIDE; j++) scratch[i * STRIDE + j] -= middle[j];
        }
        for (index_t i = 0; i < n; i += 4) {
            for (index_t k = 0; k < i + 4; k += 3) {
                if (fetched < n && rows[fetched++]) prefetch(rows[fetched - 1] + at + WIDE, WIDE);
                const double *a = scratch + i * STRIDE, *b = scratch + k * STRIDE;
                v4 sums[4][3] = {{{0}}};
                for (int j = 0; j < WIDE; j += 4) {
                    v4 b0 = *(v4 *)(b + j), b1 = *(v4 *)(b + STRIDE + j), b2 = *(v4 *)(b + 2 * STRIDE + j);
#pragma GCC unroll 4
                    for (int p = 0; p < 4; p++) {
                        v4 value = *(v4 *)(a + p * STRIDE + j);
                        sums[p][0] += value * b0;
                        sums[p][1] += value * b1;
                        sums[p][2] += value * b2;
                    }
                }
#pragma GCC unroll 12
                for (int t = 0; t < 12; t++) {
                    v4 sum = sums[t / 3][t % 3];
                    if (k + t % 3 < n) out[(i + t / 3) * n + k + t % 3] += (sum[0] + sum[1]) + (sum[2] + sum[3]);
                }
            }
        }
    }
}

/* out = the sum of weights[i] * rows[i]. */
KERNEL void combine(const float **rows, index_t n, const double *weights, float *out, index_t start, index_t stop) {
    double sums[2048];
    for (index_t at = start; at < stop; at += 2048) {
        index_t count = least(2048, stop - at), i = 0;
        memset(sums, 0, sizeof sums);
        for (; i + 4 <= n; i += 4) {
            const float *a = rows[i] + at, *b = rows[i + 1] + at, *c = rows[i + 2] + at, *d = rows[i + 3] + at;
            const double *w = weights + i;
            for (index_t j = 0; j < count; j++) sums[j] += (w[0] * a[j] + w[1] * b[j]) + (w[2] * c[j] + w[3] * d[j]);
        }
        for (; i < n; i++)
            for (index_t j = 0; j < count; j++) sums[j] += weights[i] * rows[i][at + j];
        for (index_t j = 0; j < count; j++) out[at + j] = (float)sums[j];
    }
}

/* Adds each row's squared distance from `centre` to `out`. */
KERNEL void distances(const float **rows, index_t n, const float *centre, double *out, index_t start, index_t stop) {
    double middle[2048];
    for (index_t at = start; at < stop; at += 2048) {
        index_t count = least(2048, stop - at);
        for (index_t j = 0; j < count; j++) middle[j] = centre ? centre[at + j] : 0;
        for (index_t i = 0; i < n; i++) {
            const float *row = rows[i] + at;
            double sums[16] = {0};
            index_t j = 0;
            for (; j + 16 <= count; j += 16)
                for (int k = 0; k < 16; k++) sums[k] += (row[j + k] - middle[j + k]) * (row[j + k] - middle[j + k]);
            for (; j < count; j++) out[i] += (row[j] - middle[j]) * (row[j] - middle[j]);
            for (int k = 0; k < 16; k++) out[i] += sums[k];
        }
    }
}

/* Runs a sorting network down all NARROW columns of `block` at once, and averages rows [low, high). */
INLINE void trim(float *block, const int32_t *pairs, index_t pair_count, index_t low, index_t high,
                 float *out, index_t count) {
    for (index_t p = 0; p < pair_count; p++) {
        float *restrict a = block + pairs[2 * p] * NARROW, *restrict b = block + pairs[2 * p + 1] * NARROW;
#pragma GCC ivdep
        for (int j = 0; j < NARROW; j++) {
            float x = a[j], y = b[j];
            a[j] = x < y ? x : y;
            b[j] = x > y ? x : y;
        }
    }
    double sums[NARROW] = {0};
    for (index_t i = low; i < high; i++)
        for (int j = 0; j < NARROW; j++) sums[j] += block[i * NARROW + j];
    for (index_t j = 0; j < count; j++) out[j] = (float)(sums[j] / (double)(high - low));
}

/* The per-coordinate mean of the rows without the f largest and smallest. Scratch: n * NARROW floats. */
KERNEL void trimmed_mean(const float **rows, index_t n, const int32_t *pairs, index_t pair_count, index_t f,
                         float *out, float *scratch, index_t start, index_t stop) {
    for (index_t at = start; at < stop; at += NARROW) {
        index_t count = least(NARROW, stop - at);
        for (index_t i = 0; i < n; i++) {
            prefetch(rows[i] + at + 2 * NARROW, NARROW);
            if (count == NARROW) {
                for (int j = 0; j < NARROW; j++) scratch[i * NARROW + j] = rows[i][at + j];
            } else {
                for (int j = 0; j < NARROW; j++) scratch[i * NARROW + j] = j < count ? rows[i][at + j] : 0;
            }
        }
        trim(scratch, pairs, pair_count, f, n - f, out + at, count);
    }
}

/* The same of m mixtures of the rows. Sparse row 0 of (offsets, sources, weights) is the mixtures'
 * usual weights, and row r + 1 is the correction for distinct mixture r, of which there are copies[r].
 * Scratch: (n + 1 + m) * NARROW doubles. */
KERNEL void mixed_trimmed_mean(const float **rows, index_t n, const index_t *offsets, const index_t *sources,
                               const double *weights, const index_t *copies, index_t distinct, index_t m,
                               const int32_t *pairs, index_t pair_count, index_t f, float *out, double *scratch,
                               index_t start, index_t stop) {
    double *common = scratch + n * NARROW;
    float *block = (float *)(common + NARROW);
    for (index_t at = start; at < stop; at += NARROW) {
        index_t count = least(NARROW, stop - at), filled = 0;
        for (index_t i = 0; i < n; i++) {
            prefetch(rows[i] + at + 2 * NARROW, NARROW);
            widen(scratch + i * NARROW, rows[i], at, count, NARROW);
        }
        memset(common, 0, NARROW * sizeof(double));
        for (index_t r = 0; r <= distinct; r++) {
            v4 sums[NARROW / 4];
#pragma GCC unroll 8
            for (int j = 0; j < NARROW / 4; j++) sums[j] = ((v4 *)common)[j];
            for (index_t e = offsets[r]; e < offsets[r + 1]; e++) {
                const v4 *source = (v4 *)(scratch + sources[e] * NARROW);
#pragma GCC unroll 8
                for (int j = 0; j < NARROW / 4; j++) sums[j] += weights[e] * source[j];
            }
            double mixed[NARROW];
#pragma GCC unroll 8
            for (int j = 0; j < NARROW / 4; j++) ((v4 *)(r ? mixed : common))[j] = sums[j];
            for (index_t c = 0; r && c < copies[r - 1]; c++, filled++)
                for (int j = 0; j < NARROW; j++) block[filled * NARROW + j] = (float)mixed[j];
        }
        trim(block, pairs, pair_count, f, m - f, out + at, count);
    }
}
