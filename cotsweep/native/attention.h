// Causal attention over one group of prompts, on tiles. A group is one prompt, or as many short
// ones as fit in a tile.
//
// Scores are [key, query], one query to a lane, so that softmax needs no sums across lanes. Heads
// of any even size share tiles: a head's products see zeros in place of the other heads' queries,
// and only its own features of their results are kept.
#pragma once
#include <cfloat>
#include <cmath>

#include "products.h"

struct Head {
  const long start, end;    // its features
  const long left, spread;  // the first tile column that has any, and how many do
  Head(long index, long size)
      : start(index * size), end(start + size), left(start / SIDE), spread(tiles_for(end) - left) {}

  // Its features within tile column j.
  long from(long j) const { return std::max(start - j * SIDE, 0l); }
  long to(long j) const { return std::min(end - j * SIDE, SIDE); }

  // The half of its tile that a small head lies in.
  Half half() const { return spread > 1 ? BOTH : to(left) <= 16 ? FIRST : from(left) >= 16 ? SECOND : BOTH; }

  // Products whose inner axis, rows or columns are its features.
  template <class A, class B>
  void dots(Sums &sums, A a, B b) const { multiply(sums, a, b, spread, false, {BOTH, half(), BOTH}); }
  template <class A, class B>
  void rows(Sums &sums, A a, B b, long count) const { multiply(sums, a, b, count, false, {half(), BOTH, BOTH}); }
  template <class A, class B>
  void columns(Sums &sums, A a, B b, long count) const { multiply(sums, a, b, count, false, {BOTH, BOTH, half()}); }

  // own[t, j - left] = x[t, j] transposed and paired, with zeros for the other heads' features.
  void pick(Tiles own, Tiles x) const {
    for (long t = 0; t < x.rows; t++)
      for (long j = left; j < left + spread; j++) {
        Tile &tile = own(t, j - left);
        flip(tile, x(t, j));
        for (long r = 0; r < SIDE; r += 2)
          if (r < from(j) || r >= to(j)) tile.row[r / 2] = tile.row[r / 2 + 16] = Words{};
      }
  }

  // Stores its rows of sums [feature, query], times each query's factor, in a paired tile.
  void keep_rows(Tile &tile, long j, const Sums &sums, Floats factor) const {
    for (long r = from(j), last = to(j); r < last; r += 2) set_pair(tile, r, sums.row[r] * factor, sums.row[r + 1] * factor);
  }

  // Stores its columns of sums [key, feature] in a plain tile.
  void keep_columns(Tile &tile, long j, const Sums &sums, float factor) const {
    const uint32_t mask = first(to(j)) & ~first(from(j));
    for (long r = 0; r < SIDE; r++) store(tile.row[r], mask, narrow(sums.row[r] * factor));
  }
};

// qkv is [length, 3 * wide] tiles and mixed is [length, wide]; log_sums is [heads, length], in bits.
struct Attention {
  const long group, length, wide, heads, size;
  const float scale = 1 / std::sqrt(float(size)), to_bits = scale * float(M_LOG2E);
  Buffer<Tile> queries{length, wide}, transposed{wide, length};
  Buffer<Tile> result{length, wide};  // of a product that comes out transposed
  uint32_t causal[SIDE];              // for each key of a tile, the tile's queries that see it

  Attention(long tokens, long width, long heads)
      : group(std::max(SIDE / tokens, 1l)), length(tiles_for(tokens)), wide(tiles_for(width)), heads(heads),
        size(width / heads) {
    result.clear();
    for (long r = 0; r < SIDE; r++) causal[r] = ~first(r) & first(group > 1 ? (r / tokens + 1) * tokens : SIDE);
  }

  // Calls visit(sees), where sees(r) masks the queries of a tile that may see its key r.
  template <class Visit>
  void with_mask(bool diagonal, Visit visit) const {
    if (diagonal) visit([this](long r) { return causal[r]; });
    else visit([](long) { return ~0u; });
  }

  void transpose_part(Tiles qkv, long part) {
    for (long t = 0; t < length; t++)
      for (long j = 0; j < wide; j++) transpose(transposed(j, t), qkv(t, part * wide + j));
  }

  void write_result(Tiles to) const {
    for (long t = 0; t < length; t++)
      for (long j = 0; j < wide; j++) flip(to(t, j), result(t, j));
  }
};

struct AttentionForward : Attention {
  using Attention::Attention;
  Buffer<Sums> scores{length};
  Buffer<Tile> weights{length};

  void run(Tiles qkv, Tiles mixed, Grid<Floats> log_sums) {
    transpose_part(qkv, 2);
    const Factors keys(qkv, wide, 2 * wide), values(transposed);
    for (long h = 0; h < heads; h++) {
      const Head head(h, size);
      head.pick(queries, qkv);
      const Factors asking(queries, 0, head.spread);
      for (long q = 0; q < length; q++) {
        for (long k = 0; k <= q; k++) head.dots(scores(k), keys.row(k, wide + head.left), asking.row(q));
        const Floats top = largest_scores(q) * to_bits, sum = exponentiate(q, top);
        log_sums(h, q) = top + Floats{log2_of(sum.low), log2_of(sum.high)};
        for (long j = head.left; j < head.left + head.spread; j++) {
          head.rows(scores(0), values.row(j), weights.column(0), q + 1);
          head.keep_rows(result(q, j), j, scores(0), {1.f / sum.low, 1.f / sum.high});
        }
      }
    }
    write_result(mixed);
  }

  Floats largest_scores(long q) const {
    Floats most[4];  // side by side, to hide the latency
    std::fill_n(most, 4, Floats{splat(-FLT_MAX), splat(-FLT_MAX)});
    for (long k = 0; k <= q; k++)
      with_mask(k == q, [&](auto sees) {
        for (long r = 0; r < SIDE; r += 4)
          for (long n = 0; n < 4; n++) most[n] = larger(most[n], sees(r + n), scores(k).row[r + n]);
      });
    return larger(larger(most[0], ~0u, most[1]), ~0u, larger(most[2], ~0u, most[3]));
  }

  // Fills `weights`, not yet normalized, and gives their sums.
  Floats exponentiate(long q, const Floats top) {
    Floats sum{};
    const float factor = to_bits;
    for (long k = 0; k <= q; k++)
      with_mask(k == q, [&](auto sees) {
        const Sums &score = scores(k);
        fill_paired(weights(k), [&](long r) {
          const Floats weight = exp2_where(sees(r), score.row[r] * factor - top);
          sum += weight;
          return weight;
        });
      });
    return sum;
  }

  // To 1e-6, by the series of atanh.
  static Vec log2_of(Vec x) {
    const Vec mantissa = mantissa_of(x);
    const Vec z = (mantissa - float(M_SQRT2)) / (mantissa + float(M_SQRT2)), zz = z * z;
    return exponent_of(x) + 0.5f + float(2 * M_LOG2E) * z * (1.f + zz * (1.f / 3 + zz * (1.f / 5 + zz / 7)));
  }
};

struct AttentionBackward : Attention {
  using Attention::Attention;
  Buffer<Tile> d_own{length, wide}, queries_paired{length, wide}, d_paired{length, wide};
  Buffer<Tile> weights{length, length}, slopes{length, length}, slopes_paired{length};  // slopes: the scores' gradients
  Buffer<Sums> exact_weights{length}, d_weights{length};                                // for one tile of queries

  // The overhang of d_qkv's keys and values is left as it is.
  void run(Tiles qkv, Grid<Floats> log_sums, Tiles d_mixed, Tiles d_qkv) {
    transpose_part(qkv, 1);
    for (long t = 0; t < length; t++)
      for (long j = 0; j < wide; j++) {
        pair(queries_paired(t, j), qkv(t, j));
        pair(d_paired(t, j), d_mixed(t, j));
      }
    const Factors keys_and_values(qkv, wide, 3 * wide), keys(transposed);
    const Factors all_queries(queries_paired), d_outputs(d_paired);
    Sums sums{};
    for (long h = 0; h < heads; h++) {
      const Head head(h, size);
      head.pick(queries, qkv);
      head.pick(d_own, d_mixed);
      const Factors asking(queries, 0, head.spread), d_answers(d_own, 0, head.spread);
      for (long q = 0; q < length; q++) {
        for (long k = 0; k <= q; k++) {
          head.dots(exact_weights(k), keys_and_values.row(k, wide + head.left), asking.row(q));
          head.dots(d_weights(k), keys_and_values.row(k, 2 * wide + head.left), d_answers.row(q));
        }
        differentiate(q, weigh(q, log_sums(h, q)));
        for (long j = head.left; j < head.left + head.spread; j++) {
          head.rows(sums, keys.row(j), slopes_paired.column(0), q + 1);
          head.keep_rows(result(q, j), j, sums, {splat(scale), splat(scale)});
        }
      }
      for (long k = 0; k < length; k++)
        for (long j = head.left; j < head.left + head.spread; j++) {
          head.columns(sums, slopes.row(k, k), all_queries.column(j, k), length - k);
          head.keep_columns(d_qkv(k, wide + j), j, sums, scale);
          head.columns(sums, weights.row(k, k), d_outputs.column(j, k), length - k);
          head.keep_columns(d_qkv(k, 2 * wide + j), j, sums, 1);
        }
    }
    write_result(d_qkv);
  }

  // Turns the scores in `exact_weights` into weights, and gives the weighted means of `d_weights`.
  //
  // The output times its gradient is the same mean, but rounded to bf16. A query's slopes would then
  // not sum to zero, and the large keys of a trained model would turn the rest into a false gradient.
  Floats weigh(long q, const Floats log_sum) {
    Floats sum{}, weighted{};
    const float factor = to_bits;
    for (long k = 0; k <= q; k++)
      with_mask(k == q, [&](auto sees) {
        Sums &exact = exact_weights(k);
        const Sums &d_weight = d_weights(k);
        fill(weights(k, q), [&](long r) {
          const Floats weight = exp2_where(sees(r), exact.row[r] * factor - log_sum);
          sum += weight, weighted += weight * d_weight.row[r];
          return exact.row[r] = weight;
        });
      });
    return {weighted.low / sum.low, weighted.high / sum.high};
  }

  void differentiate(long q, const Floats mean) {
    for (long k = 0; k <= q; k++) {
      const Sums &weight = exact_weights(k), &d_weight = d_weights(k);
      Tile &plain = slopes(k, q);
      fill_paired(slopes_paired(k), [&](long r) { return plain.row[r] = narrow(weight.row[r] * (d_weight.row[r] - mean)); });
    }
  }
};
