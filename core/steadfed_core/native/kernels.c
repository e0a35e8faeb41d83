/* The passes over a cohort's float32 rows that robust aggregation makes.
 *
 * Long sums are in double. Each pass works on the columns [start, stop), so that threads can share it.
 * Rows are given as pointers; a null one is all zeros.
 */
#include <float.h>

#include "common.h"

const int interface = 3; /* of the whole library; raise it whenever a caller must change */

/* The callers size their scratch memory by these, as they are for 16 lanes. */
#define WIDE 256
#define NARROW (4 * LANES)
#define LONG (64 * LANES)
#define AHEAD 128
#define STRIDE (WIDE + 8) /* off a power of two, or the rows evict each other from the cache */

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
void gram(const float **rows, index_t n, const float *centre, double *out, double *scratch,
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
                doubles sums[4][3] = {{{0}}};
                for (int j = 0; j < WIDE; j += HALF) {
                    doubles b0 = *(doubles *)(b + j), b1 = *(doubles *)(b + STRIDE + j);
                    doubles b2 = *(doubles *)(b + 2 * STRIDE + j);
#pragma GCC unroll 4
                    for (int p = 0; p < 4; p++) {
                        doubles value = *(doubles *)(a + p * STRIDE + j);
                        sums[p][0] += value * b0;
                        sums[p][1] += value * b1;
                        sums[p][2] += value * b2;
                    }
                }
#pragma GCC unroll 12
                for (int t = 0; t < 12; t++) {
                    doubles lanes = sums[t / 3][t % 3];
                    double sum = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
                    for (int j = 4; j < HALF; j += 2) sum += lanes[j] + lanes[j + 1];
                    if (k + t % 3 < n) out[(i + t / 3) * n + k + t % 3] += sum;
                }
            }
        }
    }
}

/* Some x86 processors take a hundred times as long over a subnormal product, which a client could arrange. */
#define NO_SUBNORMALS 0x8040
#ifdef __SSE__
#define get_mode() __builtin_ia32_stmxcsr()
#define set_mode(mode) __builtin_ia32_ldmxcsr(mode)
#else
#define get_mode() 0
#define set_mode(mode) (void)(mode)
#endif

/* `gram` about the origin in half the time, with each lane's 64 products summed in float.
 * No row is null, `rows` has n + 2 of them, and stop - start is a multiple of LONG. */
void rough_gram(const float **rows, index_t n, double *out, index_t start, index_t stop) {
    unsigned mode = get_mode();
    set_mode(mode | NO_SUBNORMALS);
    for (index_t at = start; at < stop; at += LONG) {
        index_t fetched = 0;
        for (index_t i = 0; i < n; i += 4) {
            for (index_t k = 0; k < i + 4; k += TILE, fetched++) {
                /* Each tile fetches half of one row's next columns, while it works. */
                const float *next = rows[least(fetched / 2, n - 1)] + at + LONG + fetched % 2 * (LONG / 2);
                const float *a[4], *b[TILE];
                float found[4][TILE];
                for (int p = 0; p < 4; p++) a[p] = rows[i + p] + at;
                for (int q = 0; q < TILE; q++) b[q] = rows[k + q] + at;
                products(found, a, b, LONG, next);
                for (int p = 0; p < 4; p++)
                    for (int q = 0; q < TILE; q++)
                        if (k + q < n) out[(i + p) * n + k + q] += found[p][q];
            }
        }
    }
    set_mode(mode);
}

INLINE void combine_columns(const float **rows, index_t n, const double *weights, float *out, index_t at, int count) {
    double sums[NARROW] = {0};
    for (index_t i = 0; i < n; i++) {
        prefetch(rows[i] + at + AHEAD, count);
        for (int j = 0; j < count; j++) sums[j] += weights[i] * rows[i][at + j];
    }
    for (int j = 0; j < count; j++) out[at + j] = (float)sums[j];
}

/* out = the sum of weights[i] * rows[i]. */
void combine(const float **rows, index_t n, const double *weights, float *out, index_t start, index_t stop) {
    for (; start + NARROW <= stop; start += NARROW) combine_columns(rows, n, weights, out, start, NARROW);
    combine_columns(rows, n, weights, out, start, stop - start);
}

/* Adds each row's squared distance from `centre` to `out`. */
void distances(const float **rows, index_t n, const float *centre, double *out, index_t start, index_t stop) {
    _Alignas(64) double middle[2048];
    for (index_t at = start; at < stop; at += 2048) {
        index_t count = least(2048, stop - at);
        for (index_t j = 0; j < count; j++) middle[j] = centre ? centre[at + j] : 0;
        for (index_t i = 0; i < n; i++) {
            const float *row = rows[i] + at, *next = i + 1 < n ? rows[i + 1] + at : rows[0] + at + 2048;
            double sums[2 * LANES] = {0}, sum = 0;
            index_t j = 0;
            for (; j + 2 * LANES <= count; j += 2 * LANES) {
                prefetch(next + j, 2 * LANES);
                for (int k = 0; k < 2 * LANES; k++)
                    sums[k] += (row[j + k] - middle[j + k]) * (row[j + k] - middle[j + k]);
            }
            for (; j < count; j++) sum += (row[j] - middle[j]) * (row[j] - middle[j]);
            for (int k = 0; k < 2 * LANES; k++) sum += sums[k];
            out[i] += sum;
        }
    }
}

INLINE void order(float *low, float *high) {
    float x = *low, y = *high;
    *low = x < y ? x : y;
    *high = x > y ? x : y;
}

INLINE void sort_four(float *restrict a) {
    for (int j = 0; j < NARROW; j++) {
        float x0 = a[j], x1 = a[NARROW + j], x2 = a[2 * NARROW + j], x3 = a[3 * NARROW + j];
        order(&x0, &x1), order(&x2, &x3), order(&x0, &x2), order(&x1, &x3), order(&x1, &x2);
        a[j] = x0, a[NARROW + j] = x1, a[2 * NARROW + j] = x2, a[3 * NARROW + j] = x3;
    }
}

/* Two sorted fours become the lower and the upper four. Nine comparisons cost eight stores, which are the limit. */
INLINE void merge_fours(float *restrict a, float *restrict b) {
#pragma GCC ivdep
    for (int j = 0; j < NARROW; j++) {
        float x0 = a[j], x1 = a[NARROW + j], x2 = a[2 * NARROW + j], x3 = a[3 * NARROW + j];
        float x4 = b[j], x5 = b[NARROW + j], x6 = b[2 * NARROW + j], x7 = b[3 * NARROW + j];
        order(&x0, &x4), order(&x1, &x5), order(&x2, &x6), order(&x3, &x7);
        order(&x2, &x4), order(&x3, &x5);
        order(&x1, &x2), order(&x3, &x4), order(&x5, &x6);
        a[j] = x0, a[NARROW + j] = x1, a[2 * NARROW + j] = x2, a[3 * NARROW + j] = x3;
        b[j] = x4, b[NARROW + j] = x5, b[2 * NARROW + j] = x6, b[3 * NARROW + j] = x7;
    }
}

/* Runs a sorting network on fours of rows, down all NARROW columns of `block` at once, and averages rows
 * [f, n - f). The block has room to fill up the last four. Meanwhile it fetches `rows` from column `ahead`. */
INLINE void trim(float *block, index_t n, const int32_t *pairs, index_t pair_count, index_t f, float *out,
                 index_t count, const float **rows, index_t row_count, index_t ahead) {
    index_t low = f, high = n - f;
    for (index_t i = n; i % 4; i++)
        for (int j = 0; j < NARROW; j++) block[i * NARROW + j] = FLT_MAX;
    for (index_t i = 0; i < n; i += 4) sort_four(block + i * NARROW);
    for (index_t p = 0; p < pair_count; p++) {
        if (p < row_count) prefetch(rows[p] + ahead, NARROW);
        merge_fours(block + pairs[2 * p] * 4 * NARROW, block + pairs[2 * p + 1] * 4 * NARROW);
    }
    for (index_t i = pair_count; i < row_count; i++) prefetch(rows[i] + ahead, NARROW);
    double sums[NARROW] = {0};
    for (index_t i = low; i < high; i++)
        for (int j = 0; j < NARROW; j++) sums[j] += block[i * NARROW + j];
    for (index_t j = 0; j < count; j++) out[j] = (float)(sums[j] / (double)(high - low));
}

/* The per-coordinate mean of the rows without the f largest and smallest; NaN near a value that is not finite.
 * Scratch: (n + 3) * NARROW floats. */
void trimmed_mean(const float **rows, index_t n, const int32_t *pairs, index_t pair_count, index_t f,
                         float *out, float *scratch, index_t start, index_t stop) {
    for (index_t at = start; at < stop; at += NARROW) {
        index_t count = least(NARROW, stop - at);
        int32_t carries[NARROW] = {0}, carry = 0, *to = (int32_t *)scratch;
        for (index_t i = 0; i < n; i++, to += NARROW) {
            const int32_t *from = (const int32_t *)rows[i] + at;
            if (count == NARROW) {
#pragma GCC ivdep
                for (int j = 0; j < NARROW; j++) carries[j] |= carry_of(to[j] = from[j]);
            } else {
                for (int j = 0; j < NARROW; j++) carry |= carry_of(to[j] = j < count ? from[j] : 0);
            }
        }
        for (int j = 0; j < NARROW; j++) carry |= carries[j];
        trim(scratch, n, pairs, pair_count, f, out + at, count, rows, n, at + 2 * NARROW);
        if (carry < 0) memset(out + at, 0xFF, count * sizeof(float));
    }
}

/* The same of m mixtures of the rows. Sparse row 0 of (offsets, sources, weights) is the mixtures'
 * usual weights, and row r + 1 is the correction for distinct mixture r, of which there are copies[r].
 * Scratch: (n + 4 + m) * NARROW doubles. */
void mixed_trimmed_mean(const float **rows, index_t n, const index_t *offsets, const index_t *sources,
                               const double *weights, const index_t *copies, index_t distinct, index_t m,
                               const int32_t *pairs, index_t pair_count, index_t f, float *out, double *scratch,
                               index_t start, index_t stop) {
    double *common = scratch + n * NARROW;
    float *block = (float *)(common + NARROW);
    for (index_t at = start; at < stop; at += NARROW) {
        index_t count = least(NARROW, stop - at), filled = 0;
        for (index_t i = 0; i < n; i++) widen(scratch + i * NARROW, rows[i], at, count, NARROW);
        memset(common, 0, NARROW * sizeof(double));
        for (index_t r = 0; r <= distinct; r++) {
            doubles sums[NARROW / HALF];
#pragma GCC unroll 8
            for (int j = 0; j < NARROW / HALF; j++) sums[j] = ((doubles *)common)[j];
            for (index_t e = offsets[r]; e < offsets[r + 1]; e++) {
                const doubles *source = (doubles *)(scratch + sources[e] * NARROW);
#pragma GCC unroll 8
                for (int j = 0; j < NARROW / HALF; j++) sums[j] += weights[e] * source[j];
            }
            double mixed[NARROW];
#pragma GCC unroll 8
            for (int j = 0; j < NARROW / HALF; j++) ((doubles *)(r ? mixed : common))[j] = sums[j];
            for (index_t c = 0; r && c < copies[r - 1]; c++, filled++)
                for (int j = 0; j < NARROW; j++) block[filled * NARROW + j] = (float)mixed[j];
        }
        trim(block, m, pairs, pair_count, f, out + at, count, rows, n, at + 2 * NARROW);
    }
}
