// Causal attention and GELU for short fp32 sequences on one CPU core.
// Written with GCC/Clang vector extensions, so one source serves AVX-512, AVX2 and NEON.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#if defined(__AVX512F__)
constexpr long LANES = 16;
#elif defined(__AVX__)
constexpr long LANES = 8;
#else
constexpr long LANES = 4;
#endif
constexpr long ROWS = 8;  // accumulators that one product tile keeps in registers

typedef float Vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4)));

static inline Vec splat(float x) { return x - Vec{}; }
static inline Vec &at(float *p) { return *reinterpret_cast<Vec *>(p); }
static inline Vec load(const float *p) { return *reinterpret_cast<const Vec *>(p); }
static inline Vec choose(Ints mask, Vec a, Vec b) { return (Vec)(((Ints)a & mask) | ((Ints)b & ~mask)); }
static inline long round_up(long x, long to) { return (x + to - 1) / to * to; }

// e^x to about 1e-7; exactly 0 below -40, which keeps slow subnormals out. NaN stays NaN.
static inline Vec exp_vec(Vec x) {
  Ints vanishes = x < -40.f;
  x = choose(x > 80.f, splat(80.f), x);
  const float round_to_int = 12582912.f;  // 1.5 * 2^23
  Vec shifted = x * 1.44269504f + round_to_int, twos = shifted - round_to_int;
  Vec r = x - twos * 0.693359375f + twos * 2.12194440e-4f;
  Vec p = 1.f + r * (1.f + r * (.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
  return choose(vanishes, Vec{}, p * (Vec)(((Ints)shifted + 127) << 23));
}

// c[m] (+)= sum_k a(m, k) * b[k], where b[k] and c[m] are vectors and `rows` is a multiple of ROWS.
template <bool Add>
static inline void product(long rows, long inner, const float *a, long a_row, long a_inner,
                           const float *b, long b_step, float *c, long c_step) {
  for (long m = 0; m < rows; m += ROWS) {
    Vec sum[ROWS];
    for (long r = 0; r < ROWS; r++) sum[r] = Add ? load(c + (m + r) * c_step) : Vec{};
    for (long k = 0; k < inner; k++) {
      Vec column = load(b + k * b_step);
      for (long r = 0; r < ROWS; r++) sum[r] += a[(m + r) * a_row + k * a_inner] * column;
    }
    for (long r = 0; r < ROWS; r++) at(c + (m + r) * c_step) = sum[r];
  }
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

// Attention for one head size. Each lane holds one query, so softmax needs no sums across lanes.
// qkv is [batch, tokens, 3, heads, HEAD]; `asked` lists the query positions, ascending.
constexpr long PADDED = (HEAD + 15) / 16 * 16;

static inline void copy_rows(float *to, long to_step, const float *from, long from_step, long rows) {
  for (long j = 0; j < rows; j++) std::memcpy(to + j * to_step, from + j * from_step, 4 * HEAD);
}

static inline void transpose(float *to, const float *rows) {  // [LANES, PADDED] -> [HEAD, LANES]
  for (long d = 0; d < HEAD; d++)
    for (long i = 0; i < LANES; i++) to[d * LANES + i] = rows[i * PADDED + d];
}

struct Head {
  const float scale = 1.f / std::sqrt(float(HEAD));
  long tokens, width, live = 0, seen = 0;  // live queries in the tile; keys that they can see
  Scratch keys, values, queries, transposed, weights;

  Head(long tokens, long width)
      : tokens(tokens), width(width), keys(round_up(tokens, ROWS) * PADDED),
        values(round_up(tokens, ROWS) * PADDED), queries(LANES * PADDED), transposed(PADDED * LANES),
        weights(round_up(tokens, ROWS) * LANES) {}

  void read(const float *qkv) {
    copy_rows(keys, PADDED, qkv + width, 3 * width, tokens);
    copy_rows(values, PADDED, qkv + 2 * width, 3 * width, tokens);
  }

  // Leaves masked scores in weights[key, lane], for the next `remaining` (at most LANES) queries.
  void score(const float *qkv, const int64_t *asked, long remaining) {
    live = std::min(LANES, remaining);
    seen = asked[live - 1] + 1;
    Ints position;
    for (long i = 0; i < LANES; i++) {
      position[i] = asked[std::min(i, live - 1)];
      for (long d = 0; d < HEAD; d++) queries[i * PADDED + d] = qkv[position[i] * 3 * width + d] * scale;
    }
    transpose(transposed, queries);
    product<false>(round_up(seen, ROWS), HEAD, keys, PADDED, 1, transposed, LANES, weights, LANES);
    for (long j = asked[0] + 1; j < round_up(seen, ROWS); j++)
      at(weights + j * LANES) = choose(position < int32_t(j), splat(-1e30f), load(weights + j * LANES));
  }
};

// out is [batch, count, heads, HEAD]; log_sum is [batch, heads, count].
extern "C" void attention_forward(const float *qkv, const int64_t *asked, float *out, float *log_sum,
                                  long batch, long tokens, long count, long heads) {
  const long width = heads * HEAD;
  Head head(tokens, width);
  Scratch mixed(PADDED * LANES);
  for (long b = 0; b < batch; b++)
    for (long h = 0; h < heads; h++) {
      const float *source = qkv + b * tokens * 3 * width + h * HEAD;
      head.read(source);
      for (long first = 0; first < count; first += LANES) {
        head.score(source, asked + first, count - first);
        float *weights = head.weights;
        Vec top = load(weights), total{};
        for (long j = 1; j < head.seen; j++) {
          Vec score = load(weights + j * LANES);
          top = choose(score > top, score, top);
        }
        for (long j = 0; j < head.seen; j++)
          total += at(weights + j * LANES) = exp_vec(load(weights + j * LANES) - top);
        product<false>(round_up(HEAD, ROWS), head.seen, head.values, 1, PADDED, weights, LANES, mixed, LANES);
        Vec share = 1.f / total;
        for (long d = 0; d < HEAD; d++) at(mixed + d * LANES) *= share;
        for (long i = 0; i < head.live; i++) {
          float *row = out + (b * count + first + i) * width + h * HEAD;
          for (long d = 0; d < HEAD; d++) row[d] = mixed[d * LANES + i];
          log_sum[(b * heads + h) * count + first + i] = top[i] + std::log(total[i]);
        }
      }
    }
}

// Writes all of d_qkv except the queries that were not asked.
extern "C" void attention_backward(const float *qkv, const int64_t *asked, const float *out,
                                   const float *log_sum, const float *d_out, float *d_qkv, long batch,
                                   long tokens, long count, long heads) {
  const long width = heads * HEAD, rows = round_up(tokens, ROWS);
  Head head(tokens, width);
  Scratch d_keys(rows * PADDED), d_values(rows * PADDED), d_scores(rows * LANES);
  Scratch d_mixed(LANES * PADDED), d_queries(PADDED * LANES);
  for (long b = 0; b < batch; b++)
    for (long h = 0; h < heads; h++) {
      const long offset = b * tokens * 3 * width + h * HEAD;
      head.read(qkv + offset);
      std::fill_n(d_keys.data, rows * PADDED, 0.f);
      std::fill_n(d_values.data, rows * PADDED, 0.f);
      for (long first = 0; first < count; first += LANES) {
        head.score(qkv + offset, asked + first, count - first);
        const long live = head.live, seen = round_up(head.seen, ROWS);
        const long row = (b * count + first) * width + h * HEAD;
        copy_rows(d_mixed, PADDED, d_out + row, width, live);
        copy_rows(d_queries, PADDED, out + row, width, live);
        transpose(head.transposed, d_queries);
        transpose(d_queries, d_mixed);
        Vec mean{}, shift = splat(1e30f);  // lanes past `live` get zero weights
        for (long d = 0; d < HEAD; d++) mean += load(head.transposed + d * LANES) * load(d_queries + d * LANES);
        for (long i = 0; i < live; i++) shift[i] = log_sum[(b * heads + h) * count + first + i];
        product<false>(seen, HEAD, head.values, PADDED, 1, d_queries, LANES, d_scores, LANES);
        float *weights = head.weights;
        for (long j = 0; j < seen; j++) {
          Vec weight = at(weights + j * LANES) = exp_vec(load(weights + j * LANES) - shift);
          at(d_scores + j * LANES) = weight * (load(d_scores + j * LANES) - mean);
        }
        for (long d = 0; d < HEAD; d += LANES) {
          product<true>(seen, live, weights, LANES, 1, d_mixed + d, PADDED, d_values + d, PADDED);
          product<true>(seen, live, d_scores, LANES, 1, head.queries + d, PADDED, d_keys + d, PADDED);
        }
        product<false>(round_up(HEAD, ROWS), head.seen, head.keys, 1, PADDED, d_scores, LANES, d_queries, LANES);
        for (long i = 0; i < live; i++)
          for (long d = 0; d < HEAD; d++)
            d_qkv[offset + asked[first + i] * 3 * width + d] = d_queries[d * LANES + i] * head.scale;
      }
      copy_rows(d_qkv + offset + width, 3 * width, d_keys, PADDED, tokens);
      copy_rows(d_qkv + offset + 2 * width, 3 * width, d_values, PADDED, tokens);
    }
}

// GPT-2's tanh GELU is x * sigmoid(x * (LINEAR + CUBIC * x^2)). `width` is a multiple of 16.
constexpr float LINEAR = 1.5957691216f, CUBIC = LINEAR * 0.044715f;

// Overwrites x with gelu(x + bias), and stores the derivative where `slope` is not null.
extern "C" void gelu_forward(float *x, const float *bias, float *slope, long rows, long width) {
  for (long i = 0; i < rows * width; i += width)
    for (long j = 0; j < width; j += LANES) {
      Vec u = load(x + i + j) + load(bias + j), square = u * u;
      Vec gate = 1.f / (1.f + exp_vec(-u * (LINEAR + CUBIC * square)));
      gate = choose(gate < 1e-15f, Vec{}, gate);
      at(x + i + j) = u * gate;
      if (slope) at(slope + i + j) = gate + u * gate * (1.f - gate) * (LINEAR + 3.f * CUBIC * square);
    }
}

// Multiplies `gradient` by the derivative in place, and adds its column sums to d_bias.
extern "C" void gelu_backward(float *gradient, const float *slope, float *d_bias, long rows, long width) {
  for (long i = 0; i < rows * width; i += width)
    for (long j = 0; j < width; j += LANES) at(d_bias + j) += at(gradient + i + j) *= load(slope + i + j);
}
