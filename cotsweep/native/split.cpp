// A GPT-2 block's forward pass by AMX, nearly as exact as fp32.
//
// Each factor is split into a high and a low bf16 part, and a product is the fp32 sum of all their
// products but low times low. That leaves a relative error of about 4e-6.
#include <cmath>
#include <vector>

#include "products.h"

constexpr float EPSILON = 1e-5f, LOG2_E = 1.44269504f;

struct Split {
  Tile high, low;
};

// Two vectors whose upper 16 bits are x's high part and its low part.
static inline void cut(Vec x, __m512i &high, __m512i &low) {
  const __m512i half = _mm512_set1_epi32(0x8000);
  high = _mm512_and_si512(_mm512_add_epi32((__m512i)x, half), _mm512_set1_epi32(0xffff0000));
  low = _mm512_add_epi32((__m512i)(x - (Vec)high), half);
}

// Fills plain tiles with row(r), for each r.
template <class Row>
static inline void fill(Split &to, Row row) {
  alignas(64) static constexpr uint16_t ODD[] = {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                                                 33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
  const __m512i upper = _mm512_load_si512(ODD);
#pragma GCC unroll 2
  for (long r = 0; r < SIDE; r++) {
    const Floats x = row(r);
    __m512i high[2], low[2];
    cut(x.low, high[0], low[0]), cut(x.high, high[1], low[1]);
    to.high.row[r] = _mm512_permutex2var_epi16(high[0], upper, high[1]);
    to.low.row[r] = _mm512_permutex2var_epi16(low[0], upper, low[1]);
  }
}

// Stores one half of rows r and r + 1 in paired tiles, at row `at`.
static inline void set_pair(Split &to, long at, Vec even, Vec odd) {
  __m512i high[2], low[2];
  cut(even, high[0], low[0]), cut(odd, high[1], low[1]);
  to.high.row[at] = _mm512_or_si512(_mm512_srli_epi32(high[0], 16), high[1]);
  to.low.row[at] = _mm512_mask_blend_epi16(0xaaaaaaaa, _mm512_srli_epi32(low[0], 16), low[1]);
}

static inline void transpose(Split &tiles) {
  const Split from = tiles;
  transpose(tiles.high, from.high), transpose(tiles.low, from.low);
}

// sums = the sum over k < count of plain a(k) times paired b[k]
template <class Left>
static inline void multiply(Sums &sums, Left a, const Split *b, long count) {
  asm volatile("" ::: "memory");  // GCC's tile intrinsics do not say which memory they use
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  auto load_left = [](const Tile &tile) {
    _tile_loadd(4, tile.row, 64);
    _tile_loadd(5, tile.row + 16, 64);
  };
  auto load_right = [](const Tile &tile) {
    _tile_loadd(6, tile.row, 64);
    _tile_loadd(7, tile.row + 16, 64);
  };
  auto add_product = [] {
    _tile_dpbf16ps(0, 4, 6);
    _tile_dpbf16ps(1, 4, 7);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  };
  for (long k = 0; k < count; k++) {
    load_left(a(k).low), load_right(b[k].high), add_product();
    load_left(a(k).high), add_product();
    load_right(b[k].low), add_product();
  }
  float *const corner = (float *)&sums, *const below = corner + 16 * SIDE;
  _tile_stored(0, corner, 128);
  _tile_stored(1, corner + 16, 128);
  _tile_stored(2, below, 128);
  _tile_stored(3, below + 16, 128);
  asm volatile("" ::: "memory");
}

// 2^x, to about 2e-7.
static inline Vec power_of_two(Vec x) {
  const Vec whole = _mm512_roundscale_ps(x, 0), rest = x - whole;
  Vec sum = splat(0.00132647269f);
  for (float term : {0.00967151266f, 0.0555073374f, 0.240222421f, 0.693146978f, 1.f}) sum = sum * rest + term;
  return _mm512_scalef_ps(sum, whole);
}

static inline Vec gelu(Vec x) {
  constexpr float LINEAR = -LOG2_E * 1.5957691216f, CUBIC = LINEAR * 0.044715f;
  return x / (1.f + power_of_two(x * (LINEAR + CUBIC * (x * x))));
}

// Gives up to SIDE rows mean 0 and variance 1.
static inline void normalize(Split *normed, const Rows x) {
  const long columns = x.width / SIDE;
  float means[SIDE], scales[SIDE];
  for (long r = 0; r < SIDE; r++) {
    Floats sum{};
    for (long j = 0; j < columns; j++) sum += x.get(r, j);
    means[r] = total(sum) / x.width;
  }
  for (long r = 0; r < SIDE; r++) {
    Floats sum{};
    for (long j = 0; j < columns; j++) sum += (x.get(r, j) - means[r]) * (x.get(r, j) - means[r]);
    scales[r] = total(sum) / x.width + EPSILON;
  }
  for (long r = 0; r < SIDE; r += 16) _mm512_storeu_ps(scales + r, 1.f / _mm512_sqrt_ps(_mm512_loadu_ps(scales + r)));
  for (long j = 0; j < columns; j++) fill(normed[j], [&](long r) { return (x.get(r, j) - means[r]) * scales[r]; });
}

// Sizes count tiles. The weight's are paired, and lie column by column.
struct Linear {
  const bf16 *weight;
  const float *bias;
  long inputs, outputs;

  // For one row of tiles, calls use(j, row), where row(r) gives that row of the j-th output tile.
  template <class Use>
  void apply(const Split *x, Use use) const {
    Sums sums;
    for (long j = 0; j < outputs; j++) {
      multiply(sums, [&](long k) -> const Split & { return x[k]; }, (const Split *)weight + j * inputs, inputs);
      use(j, [&sums, shift = load(bias + j * SIDE, ~0u)](long r) { return sums.row[r] + shift; });
    }
  }

  void add_to(const Rows y, const Split *x) const {
    apply(x, [&](long j, auto row) { y.add(0, j, row); });
  }
};

// Attention for one tile of queries, which lie across the lanes, so that softmax sums along rows.
struct Attention {
  struct Keys {
    const Split *tiles;   // every head's keys, then every head's transposed values
    const int64_t *sees;  // for each key, a bit for each query that sees it
  };
  const long depth, inner;  // tiles across one head, and across all
  std::vector<Keys> visible;
  Buffer<Sums> scores;
  Buffer<Split> weights;

  Attention(long depth, long inner, long most) : depth(depth), inner(inner), scores(most), weights(most) {}

  // Replaces the queries of the head that starts at tile `head` by its outputs. Scores are in bits.
  void run(Split *queries, long head) {
    const long count = visible.size();
    queries += head;
    for (long k = 0; k < depth; k++) flip(queries[k].high, queries[k].high), flip(queries[k].low, queries[k].low);
    for (long t = 0; t < count; t++)
      multiply(scores(t), [&](long k) -> const Split & { return visible[t].tiles[head + k]; }, queries, depth);
    Vec shares[2];
    for (long half = 0; half < 2; half++) {
      auto score = [&](long t, long r) { return ((const Vec *)&scores(t).row[r])[half]; };
      auto seen = [&](long t, long r) { return __mmask16(visible[t].sees[r] >> 16 * half); };
      Vec tops[4], sum{};
      std::fill_n(tops, 4, splat(-INFINITY));
      for (long t = 0; t < count; t++)
        for (long r = 0; r < SIDE; r += 4)
          for (long n = 0; n < 4; n++) tops[n] = _mm512_mask_max_ps(tops[n], seen(t, r + n), tops[n], score(t, r + n));
      const Vec top = _mm512_max_ps(_mm512_max_ps(tops[0], tops[1]), _mm512_max_ps(tops[2], tops[3]));
      for (long t = 0; t < count; t++)
#pragma GCC unroll 2
        for (long r = 0; r < SIDE; r += 2) {
          const Vec even = _mm512_maskz_mov_ps(seen(t, r), power_of_two(score(t, r) - top));
          const Vec odd = _mm512_maskz_mov_ps(seen(t, r + 1), power_of_two(score(t, r + 1) - top));
          sum += even + odd;
          set_pair(weights(t), r / 2 + 16 * half, even, odd);
        }
      shares[half] = 1.f / sum;
    }
    for (long k = 0; k < depth; k++) {
      Sums mixed;
      multiply(mixed, [&](long t) -> const Split & { return visible[t].tiles[inner + head + k]; }, weights.data, count);
      fill(queries[k], [&](long r) { return mixed.row[r] * Floats{shares[0], shares[1]}; });
      transpose(queries[k]);
    }
  }
};

// Takes x [batch, asked, width] through a block in place. It is `sources` [batch, tokens, width], or
// some of its rows. The sources' keys and values go to `kept` unless that is null, and the `passes`
// before left theirs in `earlier`, with these `lengths` in tiles. `sees` is [asked tiles, all keys].
// The layers are keys and values, queries, attention's output, up and down; norms are folded in.
extern "C" void block(float *x, float *sources, bf16 *const *weights, float *const *biases, bf16 *kept,
                      bf16 *const *earlier, const int64_t *lengths, const int64_t *sees, long passes, long batch,
                      long asked, long tokens, long width, long heads) {
  const TileMode mode;
  const long wide = width / SIDE, depth = tiles_for(width / heads), inner = heads * depth, length = tiles_for(tokens);
  const Linear key_value{weights[0], biases[0], wide, 2 * inner}, query{weights[1], biases[1], wide, inner},
      out{weights[2], biases[2], inner, wide}, up{weights[3], biases[3], wide, 4 * wide},
      down{weights[4], biases[4], 4 * wide, wide};
  long all = length;
  for (long p = 0; p < passes; p++) all += lengths[p];
  Attention attention(depth, inner, all);
  Buffer<Split> normed(length, wide), scratch(kept ? 0 : length, 2 * inner), mixed(inner), hidden(4 * wide);
  for (long b = 0; b < batch; b++) {
    const Grid<Split> own{kept ? (Split *)kept + b * length * 2 * inner : scratch.data, length, 2 * inner};
    for (long i = 0; i < length; i++) {
      normalize(&normed(i), Rows{sources + b * tokens * width, tokens, width}.part(i * SIDE, SIDE));
      key_value.apply(&normed(i), [&](long j, auto row) {
        fill(own(i, j), row);
        if (j >= inner) transpose(own(i, j));
      });
    }
    for (long i = 0; i < tiles_for(asked); i++) {
      const Rows rows = Rows{x + b * asked * width, asked, width}.part(i * SIDE, SIDE);
      const int64_t *bits = sees + i * all * SIDE;
      attention.visible.clear();
      for (long p = 0; p <= passes; p++) {
        const Split *tiles = p < passes ? (Split *)earlier[p] + b * lengths[p] * 2 * inner : own.data;
        for (long t = 0; t < (p < passes ? lengths[p] : length); t++, bits += SIDE)
          if (std::any_of(bits, bits + SIDE, [](int64_t word) { return word; }))
            attention.visible.push_back({tiles + t * 2 * inner, bits});
      }
      if (x != sources) normalize(&normed(i), rows);
      query.apply(&normed(i), [&](long j, auto row) { fill(mixed(j), row); });
      for (long head = 0; head < inner; head += depth) attention.run(mixed.data, head);
      out.add_to(rows, mixed.data);
      normalize(&normed(i), rows);
      up.apply(&normed(i), [&](long j, auto row) {
        fill(hidden(j), [&](long r) { return Floats{gelu(row(r).low), gelu(row(r).high)}; });
      });
      down.add_to(rows, hidden.data);
    }
  }
}
