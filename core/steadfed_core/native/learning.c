/* A small ridge regression, and the whole gradient of a small perceptron under a ridge head. */
#include "common.h"

/* Ridge regression from z, which is n by `width`, to t, which is n by `outputs`. `out` gets the
 * weights, and then a row of intercepts. Scratch: (n + 1 + width) * (width + outputs rounded up to 16) doubles. */
void ridge(const float *z, const float *t, index_t n, index_t width, index_t outputs, index_t centred,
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
            doubles sums[16 / HALF] = {{0}};
            for (index_t i = 0; i < n; i++)
                for (int k = 0; k < 16 / HALF; k++)
                    sums[k] += rows[i * stride + p] * ((doubles *)(rows + i * stride + j))[k];
            for (index_t q = 0; q < p; q++)
                for (int k = 0; k < 16 / HALF; k++) sums[k] -= factors[q] * ((doubles *)(system + q * stride + j))[k];
            for (int k = 0; k < 16 / HALF; k++) ((doubles *)(system + p * stride + j))[k] = sums[k];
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

/* out = inputs · weightsᵀ + bias, for n rows. The bias follows the weights, which are `width` by `before`. */
static void layer(const float *inputs, index_t n, index_t before, const float *weights, index_t width, float *out) {
    index_t whole = before / LANES * LANES;
    for (index_t i = 0; i < n; i += 4) {
        for (index_t k = 0; k < width; k += TILE) {
            const float *a[4], *b[TILE];
            float found[4][TILE];
            for (int p = 0; p < 4; p++) a[p] = inputs + least(i + p, n - 1) * before;
            for (int q = 0; q < TILE; q++) b[q] = weights + least(k + q, width - 1) * before;
            products(found, a, b, whole, a[0]);
            for (index_t j = whole; j < before; j++)
                for (int p = 0; p < 4; p++)
                    for (int q = 0; q < TILE; q++) found[p][q] += a[p][j] * b[q][j];
            for (int p = 0; p < 4; p++)
                for (int q = 0; q < TILE; q++)
                    if (i + p < n && k + q < width)
                        out[(i + p) * width + k + q] = found[p][q] + weights[width * before + k + q];
        }
    }
}

/* `vectors` registers of columns of `product`, for 4 of its rows. */
INLINE void strip(const float *const *a, index_t step, const float *b, index_t count, index_t width,
                  float *const *out, index_t at, int vectors) {
    floats sums[4][TILE] = {{{0}}};
    for (index_t j = 0; j < count; j++) {
#pragma GCC unroll 4
        for (int q = 0; q < vectors; q++) {
            floats value = ((floats *)(b + j * width + at))[q];
#pragma GCC unroll 4
            for (int p = 0; p < 4; p++) sums[p][q] += a[p][j * step] * value;
        }
    }
#pragma GCC unroll 16
    for (int t = 0; t < 4 * vectors; t++) ((floats *)(out[t % 4] + at))[t / 4] = sums[t % 4][t / 4];
}

/* out = A · b, where A is n by `count` with A[i][j] = a[i * stride + j * step], and b is `count` by `width`. */
static void product(const float *a, index_t n, index_t stride, index_t step, const float *b, index_t count,
                    index_t width, float *out) {
    for (index_t at = 0; at < width;) {
        index_t left = width - at, taken = left >= TILE * LANES ? TILE * LANES : left >= LANES ? LANES : left;
        for (index_t i = 0; i < n; i += 4) {
            const float *from[4];
            float *to[4];
            for (int p = 0; p < 4; p++) {
                from[p] = a + least(i + p, n - 1) * stride;
                to[p] = out + least(i + p, n - 1) * width;
            }
            if (taken == TILE * LANES) {
                strip(from, step, b, count, width, to, at, TILE);
            } else if (width >= LANES) { /* the last few columns are done with some earlier ones again */
                strip(from, step, b, count, width, to, least(at, width - LANES), 1);
            } else {
                for (int p = 0; p < 4; p++) {
                    memset(to[p], 0, width * sizeof(float));
                    for (index_t j = 0; j < count; j++)
                        for (index_t k = 0; k < width; k++) to[p][k] += from[p][j * step] * b[j * width + k];
                }
            }
        }
        at += taken;
    }
}

/* Writes each layer's output after the last one's, and returns where the features begin. `carry` turns negative
 * if a value is not finite, which the ReLU could hide. */
static float *forward(const float *x, const index_t *widths, index_t layers, const float *inputs, index_t n,
                      float *values, int32_t *carry) {
    int32_t carries = 0;
    for (index_t l = 0; l < layers; l++) {
        layer(inputs, n, widths[l], x, widths[l + 1], values);
        int32_t *bits = (int32_t *)values;
        for (index_t j = 0; j < n * widths[l + 1]; j++) {
            carries |= carry_of(bits[j]);
            bits[j] = bits[j] < 0 ? 0 : bits[j];
        }
        x += (widths[l] + 1) * widths[l + 1], inputs = values, values += n * widths[l + 1];
    }
    *carry |= carries;
    return (float *)inputs;
}

/* `y` holds classes as int64; or for one output, the target as floats. */
static void spell_out(const void *y, index_t n, index_t outputs, float *wanted) {
    for (index_t i = 0; i < n; i++)
        for (index_t j = 0; j < outputs; j++)
            wanted[i * outputs + j] = outputs == 1 ? ((const float *)y)[i] : ((const index_t *)y)[i] == j;
}

/* Fits a ridge head on one batch, and gives the gradient by `x` of the mean squared error on another. `widths` has
 * the inputs' and then each layer's. With W for the sum of the layers' and n for the larger batch,
 * `work` has (3 * n + outputs) * W + (2 * n + 1) * outputs floats. `scratch` is as for `ridge`. */
void ridge_gradient(const float *x, index_t d, const index_t *widths, index_t layers, index_t outputs, index_t centred,
                    const double *penalty, float *work, double *scratch, const float *head_inputs, const void *head_y,
                    index_t head_count, const float *inputs, const void *y, index_t n, float *gradient) {
    index_t width = widths[layers], all = 0, most = n > head_count ? n : head_count;
    for (index_t l = 1; l <= layers; l++) all += widths[l];
    float *slope = work + most * all, *next = slope + most * all, *wanted = next + most * all;
    float *scores = wanted + most * outputs, *head = scores + most * outputs, *end = gradient + d;
    int32_t carry = 0;
    float *values = forward(x, widths, layers, head_inputs, head_count, work, &carry);
    spell_out(head_y, head_count, outputs, wanted);
    ridge(values, wanted, head_count, width, outputs, centred, penalty, head, scratch);
    if (inputs != head_inputs || n != head_count) values = forward(x, widths, layers, inputs, n, work, &carry);
    spell_out(y, n, outputs, wanted);
    float turned[outputs * (width + 1)]; /* the head as a layer */
    for (index_t k = 0; k < outputs; k++) {
        for (index_t j = 0; j < width; j++) turned[k * width + j] = head[j * outputs + k];
        turned[outputs * width + k] = head[width * outputs + k];
    }
    layer(values, n, width, turned, outputs, scores);
    for (index_t j = 0; j < n * outputs; j++) wanted[j] = 2 * (scores[j] - wanted[j]) / n;
    product(wanted, n, outputs, 1, turned, outputs, width, slope);
    for (index_t l = layers - 1; l >= 0; l--) {
        index_t before = widths[l], after = widths[l + 1];
        for (index_t j = 0; j < n * after; j++) slope[j] = values[j] > 0 ? slope[j] : 0;
        float *bias = end - after, *spare = slope;
        memset(bias, 0, after * sizeof(float));
        for (index_t i = 0; i < n; i++)
            for (index_t j = 0; j < after; j++) bias[j] += slope[i * after + j];
        end = bias - after * before, values -= l ? n * before : 0;
        product(slope, after, 1, after, l ? values : inputs, n, before, end);
        if (l) product(slope, n, after, 1, x + (end - gradient), after, before, next);
        slope = next, next = spare;
    }
    if (carry < 0) memset(gradient, 0xFF, d * sizeof(float));
}
