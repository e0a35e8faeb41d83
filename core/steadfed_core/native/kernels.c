/* The passes over a cohort's float32 rows that robust aggregation makes, and a small ridge regression.
 *
 * Long sums are in double. Each pass works on the columns [start, stop), so that threads can share it.
 * Rows are given as pointers; a null one is all zeros. Loops have fixed lengths, for the compiler to vectorise.
 */
#include <float.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define KERNEL __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define KERNEL
#endif
#define INLINE static inline __attribute__((always_inline))

const int interface = 2; /* raise it whenever a caller must change */

/* The callers size their scratch memory by these. */
#define WIDE 256
#define NARROW 32
#define LONG 512
#define STRIDE (WIDE + 8) /* off a power of two, or the rows evict each other from the cache */

#define EXPONENT 0x7F800000

typedef double v4 __attribute__((vector_size(32), aligned(8)));
typedef float f4 __attribute__((vector_size(16)));
typedef float v8 __attribute__((vector_size(32), aligned(4)));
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

/* Some x86 processors take a hundred times as long over a subnormal product, which a client could arrange. */
#define NO_SUBNORMALS 0x8040
#ifdef __SSE__
#define get_mode() __builtin_ia32_stmxcsr()
#define set_mode(mode) __builtin_ia32_ldmxcsr(mode)
#else
#define get_mode() 0
#define set_mode(mode) (void)(mode)
#endif

/* `gram` about the origin in half the time, with each lane's LONG / 8 products summed in float.
 * No row is null, `rows` has n + 2 of them, and stop - start is a multiple of LONG. */
KERNEL void rough_gram(const float **rows, index_t n, double *out, index_t start, index_t stop) {
    unsigned mode = get_mode();
    set_mode(mode | NO_SUBNORMALS);
    for (index_t at = start; at < stop; at += LONG) {
        index_t fetched = 0;
        for (index_t i = 0; i < n; i += 4) {
            for (index_t k = 0; k < i + 4; k += 3) {
                /* Each tile fetches half of one row's next columns, while it works. */
                const float *next = rows[least(fetched / 2, n - 1)] + at + LONG + fetched % 2 * (LONG / 2);
                const float *a[4] = {rows[i] + at, rows[i + 1] + at, rows[i + 2] + at, rows[i + 3] + at};
                const float *b[3] = {rows[k] + at, rows[k + 1] + at, rows[k + 2] + at};
                v8 sums[4][3] = {{{0}}};
                for (int j = 0; j < LONG; j += 8) {
                    v8 b0 = *(v8 *)(b[0] + j), b1 = *(v8 *)(b[1] + j), b2 = *(v8 *)(b[2] + j);
                    __builtin_prefetch(next + j / 2, 0, 2);
#pragma GCC unroll 4
                    for (int p = 0; p < 4; p++) {
                        v8 value = *(v8 *)(a[p] + j);
                        sums[p][0] += value * b0;
                        sums[p][1] += value * b1;
                        sums[p][2] += value * b2;
                    }
                }
                fetched++;
#pragma GCC unroll 12
                for (int t = 0; t < 12; t++) {
                    v8 s = sums[t / 3][t % 3];
                    f4 half = (f4){s[0], s[1], s[2], s[3]} + (f4){s[4], s[5], s[6], s[7]};
                    half += (f4){half[2], half[3], half[0], half[1]};
                    if (k + t % 3 < n) out[(i + t / 3) * n + k + t % 3] += half[0] + half[1];
                }
            }
        }
    }
    set_mode(mode);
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
KERNEL void trimmed_mean(const float **rows, index_t n, const int32_t *pairs, index_t pair_count, index_t f,
                         float *out, float *scratch, index_t start, index_t stop) {
    for (index_t at = start; at < stop; at += NARROW) {
        index_t count = least(NARROW, stop - at);
        int32_t carries[NARROW] = {0}, carry = 0, *to = (int32_t *)scratch; /* a full exponent carries into the sign */
        for (index_t i = 0; i < n; i++, to += NARROW) {
            const int32_t *from = (const int32_t *)rows[i] + at;
            if (count == NARROW) {
#pragma GCC ivdep
                for (int j = 0; j < NARROW; j++) carries[j] |= (uint32_t)((to[j] = from[j]) & EXPONENT) + (1 << 23);
            } else {
                for (int j = 0; j < NARROW; j++)
                    carry |= (uint32_t)((to[j] = j < count ? from[j] : 0) & EXPONENT) + (1 << 23);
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
KERNEL void mixed_trimmed_mean(const float **rows, index_t n, const index_t *offsets, const index_t *sources,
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
        trim(block, m, pairs, pair_count, f, out + at, count, rows, n, at + 2 * NARROW);
    }
}

/* Ridge regression from z, which is n by `width`, to t, which is n by `outputs`. `out` gets the
 * weights, and then a row of intercepts. Scratch: (n + 1 + width) * (width + outputs rounded up to 16) doubles. */
KERNEL void ridge(const float *z, const float *t, index_t n, index_t width, index_t outputs, index_t centred,
                  const double *penalty, float *out, double *scratch) {
    index_t stride = (width + outputs + 15) / 16 * 16;
    double *restrict mean = scratch, *restrict rows = mean + stride, *restrict system = rows + n * stride;
    memset(scratch, 0, (n + 1 + width) * stride * sizeof(double));
    for (index_t i = 0; i < n; i++) {
        for (index_t j = 0; j < width; j++) rows[i * stride + j] = z[i * width + j];
        for (index_t j = 0; j < outputs; j++) rows[i * stride + width + j] = t[i * outputs + j];
        for (index_t j = 0; centred && j < stride; j++) mean[j] += rows[i * stride + j];
    }
    for (index_t j = 0; j < stride; j++) mean[j] /= n;
    for (index_t i = 0; i < n; i++)
        for (index_t j = 0; j < stride; j++) rows[i * stride + j] -= mean[j];
    /* Row p of the normal equations, from its diagonal on, is eliminated as soon as it is made. */
    for (index_t p = 0; p < width; p++) {
        double factors[p + 1];
        for (index_t q = 0; q < p; q++) factors[q] = system[q * stride + p] / system[q * stride + q];
        for (index_t j = p / 16 * 16; j < stride; j += 16) {
            v4 sums[4] = {{0}};
            for (index_t i = 0; i < n; i++)
                for (int k = 0; k < 4; k++) sums[k] += rows[i * stride + p] * ((v4 *)(rows + i * stride + j))[k];
            for (index_t q = 0; q < p; q++)
                for (int k = 0; k < 4; k++) sums[k] -= factors[q] * ((v4 *)(system + q * stride + j))[k];
            for (int k = 0; k < 4; k++) ((v4 *)(system + p * stride + j))[k] = sums[k];
        }
        system[p * stride + p] += *penalty * n;
    }
    for (index_t p = width - 1; p >= 0; p--) {
        double *row = system + p * stride;
        for (index_t q = p + 1; q < width; q++)
            for (index_t j = width; j < width + outputs; j++) row[j] -= row[q] * system[q * stride + j];
        for (index_t j = 0; j < outputs; j++) {
            out[p * outputs + j] = (float)(row[width + j] /= row[p]);
            mean[width + j] -= mean[p] * row[width + j];
        }
    }
    for (index_t j = 0; j < outputs; j++) out[width * outputs + j] = (float)mean[width + j];
}
