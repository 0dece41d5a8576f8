// Causal attention and GELU for short fp32 sequences on one CPU core.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "simd.h"

constexpr float LOG2_E = 1.44269504f;
constexpr long GROUP = 4;  // vectors taken through 2^x side by side, to hide each one's latency

static inline long round_up(long x, long to) { return (x + to - 1) / to * to; }

// 2^x to about 2e-7, for x up to 128. It is exactly 0 below -60, which keeps slow subnormals out.
// NaN stays NaN.
static inline void exp2_in_place(Vec (&x)[GROUP]) {
  constexpr float ROUND = 12582912.f + 127;  // leaves x's nearest biased exponent in the low bits
  constexpr float MINIMAX[] = {0.00132647269f, 0.00967151266f, 0.0555073374f, 0.240222421f, 0.693146978f, 1.f};
  Vec rest[GROUP], power[GROUP];
  for (long g = 0; g < GROUP; g++) {
    Vec shifted = x[g] + ROUND;
    rest[g] = x[g] - (shifted - ROUND);
    power[g] = (Vec)(((Ints)shifted << 23) & ~(x[g] < -60.f));
    x[g] = splat(MINIMAX[0]);
  }
  for (long k = 1; k < 6; k++)
    for (long g = 0; g < GROUP; g++) x[g] = x[g] * rest[g] + MINIMAX[k];
  for (long g = 0; g < GROUP; g++) x[g] *= power[g];
}

// Zeroed floats that start on a cache line.
struct Scratch {
  std::vector<float> storage;
  float *data;
  explicit Scratch(long size) : storage(size + 16) {
    data = reinterpret_cast<float *>((reinterpret_cast<uintptr_t>(storage.data()) + 63) & ~uintptr_t(63));
  }
  operator float *() { return data; }
};

// Attention for one head size. Queries are taken a tile at a time, one to a lane, so that softmax
// needs no sums across lanes. qkv is [batch, tokens, 3, heads, HEAD]; `asked` lists the query
// positions, ascending.
constexpr long TILE = 16, TILE_VECS = TILE / LANES;
constexpr long PADDED = (HEAD + TILE - 1) / TILE * TILE;
constexpr long ROWS = 8 / TILE_VECS;  // of a product at once: eight sums fill the FMA pipes

// c[m, :Columns] (+)= sum_k a[m * ARow + k * AInner] * b[k, :Columns], for m up to a multiple of ROWS.
template <bool Add, long ARow, long AInner, long Columns>
static inline void product(long rows, long inner, const float *a, const float *b, float *c) {
  for (long m = 0; m < rows; m += ROWS)
    for (long first = 0; first < Columns; first += TILE) {
      Vec sum[ROWS][TILE_VECS];
      float *out = c + m * Columns + first;
      for (long r = 0; r < ROWS; r++)
        for (long v = 0; v < TILE_VECS; v++) sum[r][v] = Add ? load(out + r * Columns + v * LANES) : Vec{};
#pragma GCC unroll 4
      for (long k = 0; k < inner; k++)
        for (long r = 0; r < ROWS; r++)
          for (long v = 0; v < TILE_VECS; v++)
            sum[r][v] += a[(m + r) * ARow + k * AInner] * load(b + k * Columns + first + v * LANES);
      for (long r = 0; r < ROWS; r++)
        for (long v = 0; v < TILE_VECS; v++) at(out + r * Columns + v * LANES) = sum[r][v];
    }
}

// dots[key, query] = by_key[key] . by_query[query], for rows of PADDED floats.
static inline void dot_rows(float *dots, const float *by_key, long keys, const float *by_query) {
  alignas(64) float columns[HEAD * TILE];
  for (long d = 0; d < HEAD; d++)
    for (long i = 0; i < TILE; i++) columns[d * TILE + i] = by_query[i * PADDED + d];
  product<false, PADDED, 1, TILE>(keys, HEAD, by_key, columns, dots);
}

static inline void copy_rows(float *to, long to_step, const float *from, long from_step, long rows) {
  for (long j = 0; j < rows; j++) std::memcpy(to + j * to_step, from + j * from_step, 4 * HEAD);
}

static inline void scale_row(float *__restrict to, const float *from, float factor) {
  for (long d = 0; d < HEAD; d++) to[d] = from[d] * factor;
}

struct Head {
  const float scale = 1.f / std::sqrt(float(HEAD));
  long tokens, width, rows;
  long live = 0, seen = 0;  // live queries in the tile; keys that they can see, rounded up
  Scratch keys, values, queries, weights, mixed;

  Head(long tokens, long width)
      : tokens(tokens), width(width), rows(round_up(tokens, ROWS)), keys(rows * PADDED),
        values(rows * PADDED), queries(TILE * PADDED), weights(rows * TILE), mixed(TILE * PADDED) {}

  void read(const float *qkv) {
    copy_rows(keys, PADDED, qkv + width, 3 * width, tokens);
    copy_rows(values, PADDED, qkv + 2 * width, 3 * width, tokens);
  }

  // Leaves masked scores, in bits, in weights[key, query], for the next tile of `remaining` queries.
  void score(const float *qkv, const int64_t *asked, long remaining) {
    live = std::min(TILE, remaining);
    seen = round_up(asked[live - 1] + 1, ROWS);
    float position[TILE];
    for (long i = 0; i < TILE; i++) {
      position[i] = asked[std::min(i, live - 1)];
      scale_row(queries + i * PADDED, qkv + asked[std::min(i, live - 1)] * 3 * width, scale * LOG2_E);
    }
    dot_rows(weights, keys, seen, queries);
    for (long j = asked[0] + 1; j < seen; j++)
      for (long i = 0; i < TILE; i += LANES) {
        float *scores = weights + j * TILE + i;
        at(scores) = choose(load(position + i) < float(j), splat(-1e30f), load(scores));
      }
  }

  // A GROUP of vectors spans whole keys, so that its g-th always holds the same queries.
  void largest_scores(float *top) {
    Vec most[GROUP];
    for (long g = 0; g < GROUP; g++) most[g] = splat(-1e30f);
    for (long j = 0; j < seen * TILE; j += GROUP * LANES)
      for (long g = 0; g < GROUP; g++) {
        Vec score = load(weights + j + g * LANES);
        most[g] = choose(score > most[g], score, most[g]);
      }
    for (long g = GROUP - 1; g >= TILE_VECS; g--)
      most[g - TILE_VECS] = choose(most[g] > most[g - TILE_VECS], most[g], most[g - TILE_VECS]);
    for (long v = 0; v < TILE_VECS; v++) at(top + v * LANES) = most[v];
  }

  // Calls use(offset, lane, 2^(score - shift[query])) for each vector of scores, and stores it.
  template <class Use>
  void exponentiate(const float *shift, Use use) {
    float *scores = weights;
    for (long j = 0, end = seen * TILE; j < end; j += GROUP * LANES) {
      Vec x[GROUP];
      for (long g = 0; g < GROUP; g++) x[g] = load(scores + j + g * LANES) - load(shift + g * LANES % TILE);
      exp2_in_place(x);
      for (long g = 0; g < GROUP; g++) use(j + g * LANES, g * LANES % TILE, at(scores + j + g * LANES) = x[g]);
    }
  }

  // mixed[query] = sum over keys of by_pair[key, query] * by_key[key]
  void mix(const float *by_pair, const float *by_key) {
    product<false, 1, TILE, PADDED>(live, seen, by_pair, by_key, mixed);
  }
};

// out is [batch, count, heads, HEAD]; log_sum is [batch, heads, count], in bits.
extern "C" void attention_forward(const float *qkv, const int64_t *asked, float *out, float *log_sum,
                                  long batch, long tokens, long count, long heads) {
  const long width = heads * HEAD;
  Head head(tokens, width);
  for (long b = 0; b < batch; b++)
    for (long h = 0; h < heads; h++) {
      const float *source = qkv + b * tokens * 3 * width + h * HEAD;
      head.read(source);
      for (long first = 0; first < count; first += TILE) {
        alignas(64) float top[TILE], total[TILE] = {};
        head.score(source, asked + first, count - first);
        head.largest_scores(top);
        head.exponentiate(top, [&](long, long lane, Vec weight) { at(total + lane) += weight; });
        head.mix(head.weights, head.values);
        for (long i = 0; i < head.live; i++) {
          scale_row(out + (b * count + first + i) * width + h * HEAD, head.mixed + i * PADDED, 1.f / total[i]);
          log_sum[(b * heads + h) * count + first + i] = top[i] + std::log2(total[i]);
        }
      }
    }
}

static inline float dot(const float *a, const float *b) {
  Vec sums{};
  for (long d = 0; d < PADDED; d += LANES) sums += load(a + d) * load(b + d);
  float sum = 0;
  for (long i = 0; i < LANES; i++) sum += sums[i];
  return sum;
}

// Writes all of d_qkv except the queries that were not asked.
extern "C" void attention_backward(const float *qkv, const int64_t *asked, const float *out,
                                   const float *log_sum, const float *d_out, float *d_qkv, long batch,
                                   long tokens, long count, long heads) {
  const long width = heads * HEAD;
  Head head(tokens, width);
  Scratch d_keys(head.rows * PADDED), d_values(head.rows * PADDED), d_scores(head.rows * TILE);
  Scratch d_mixed(TILE * PADDED);
  for (long b = 0; b < batch; b++)
    for (long h = 0; h < heads; h++) {
      const long offset = b * tokens * 3 * width + h * HEAD;
      head.read(qkv + offset);
      std::fill_n(d_keys.data, head.rows * PADDED, 0.f);
      std::fill_n(d_values.data, head.rows * PADDED, 0.f);
      for (long first = 0; first < count; first += TILE) {
        head.score(qkv + offset, asked + first, count - first);
        const long live = head.live, seen = head.seen, row = (b * count + first) * width + h * HEAD;
        copy_rows(d_mixed, PADDED, d_out + row, width, live);
        copy_rows(head.mixed, PADDED, out + row, width, live);
        alignas(64) float mean[TILE], shift[TILE];
        for (long i = 0; i < TILE; i++) {  // queries past `live` get zero weights
          mean[i] = dot(head.mixed + i * PADDED, d_mixed + i * PADDED);
          shift[i] = i < live ? log_sum[(b * heads + h) * count + first + i] : 1e30f;
        }
        float *slopes = d_scores;
        dot_rows(slopes, head.values, seen, d_mixed);
        head.exponentiate(shift, [&](long j, long lane, Vec weight) {
          at(slopes + j) = weight * (load(slopes + j) - load(mean + lane));
        });
        product<true, TILE, 1, PADDED>(seen, live, head.weights, d_mixed, d_values);
        product<true, TILE, 1, PADDED>(seen, live, slopes, head.queries, d_keys);
        head.mix(slopes, head.keys);
        for (long i = 0; i < live; i++)
          scale_row(d_qkv + offset + asked[first + i] * 3 * width, head.mixed + i * PADDED, head.scale);
      }
      for (long j = 0; j < tokens; j++)  // the queries were scaled to give bits
        scale_row(d_qkv + offset + j * 3 * width + width, d_keys + j * PADDED, 1.f / LOG2_E);
      copy_rows(d_qkv + offset + 2 * width, 3 * width, d_values, PADDED, tokens);
    }
}

// GPT-2's tanh GELU is x * sigmoid(x * (LINEAR + CUBIC * x^2)).
constexpr float LINEAR = 1.5957691216f, CUBIC = LINEAR * 0.044715f;

// Overwrites x with gelu(x + bias), and stores the derivative where `slope` is not null.
// `width` is a multiple of 16.
extern "C" void gelu_forward(float *x, const float *bias, float *slope, long rows, long width) {
  for (long i = 0; i < rows * width; i += width)
    for (long first = 0; first < width; first += GROUP * LANES) {
      Vec u[GROUP], odds[GROUP];
      long j[GROUP];  // past the end, the last vector is done again
      for (long g = 0; g < GROUP; g++) {
        j[g] = std::min<long>(first + g * LANES, width - LANES);
        u[g] = load(x + i + j[g]) + load(bias + j[g]);
        odds[g] = u[g] * (-LOG2_E * LINEAR - LOG2_E * CUBIC * (u[g] * u[g]));
        odds[g] = choose(odds[g] > 50.f, splat(128.f), odds[g]);  // 2^128 is infinite: a gate of 0
      }
      exp2_in_place(odds);
      for (long g = 0; g < GROUP; g++) {
        Vec gate = 1.f / (1.f + odds[g]), gated = at(x + i + j[g]) = u[g] * gate;
        if (slope) at(slope + i + j[g]) = gate + gated * (1.f - gate) * (LINEAR + 3.f * CUBIC * (u[g] * u[g]));
      }
    }
}

// Multiplies `gradient` by the derivative in place, and adds its column sums to d_bias.
extern "C" void gelu_backward(float *gradient, const float *slope, float *d_bias, long rows, long width) {
  for (long i = 0; i < rows * width; i += width)
    for (long j = 0; j < width; j += LANES) at(d_bias + j) += at(gradient + i + j) *= load(slope + i + j);
}
