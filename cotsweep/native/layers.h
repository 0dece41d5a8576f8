// Layer norm and linear layers on tiles, forward and backward. A row is a token.
#pragma once
#include <cmath>

#include "products.h"

constexpr float EPSILON = 1e-5f;  // GPT-2's

// Gives each row mean 0 and variance 1, and keeps its factor in `scales`.
static inline void normalize(Tiles normed, float *scales, const Rows x) {
  const float share = 1.f / x.width;
  for (long i = 0; i < normed.rows; i++, scales += SIDE) {
    float means[SIDE];  // a pass for each statistic, so that the rows' latencies overlap
    for (long r = 0; r < SIDE; r++) {
      Floats sum{};
      for (long j = 0; j < normed.columns; j++) sum += x.get(i * SIDE + r, j);
      means[r] = total(sum) * share;
    }
    auto centered = [&](long r, long j) { return only(x.mask(j), x.get(i * SIDE + r, j) - means[r]); };
    for (long r = 0; r < SIDE; r++) {
      Floats sum{};
      for (long j = 0; j < normed.columns; j++) sum += centered(r, j) * centered(r, j);
      scales[r] = total(sum) * share + EPSILON;
    }
    for (long r = 0; r < SIDE; r += 16) invert_roots(scales + r);
    for (long j = 0; j < normed.columns; j++) fill(normed(i, j), [&](long r) { return centered(r, j) * scales[r]; });
  }
}

// Adds to d_x the gradient through `normalize`, for one row of tiles.
static inline void normalize_backward(const Rows d_x, const Sums *d_normed, Line normed, const float *scales) {
  const long columns = tiles_for(d_x.width);
  const float share = 1.f / d_x.width;
  float means[SIDE], slopes[SIDE];
  for (long r = 0; r < d_x.count; r++) {
    Floats sum{}, along{};
    for (long j = 0; j < columns; j++) {
      sum += d_normed[j].row[r];
      along += d_normed[j].row[r] * widen(normed[j].row[r]);
    }
    means[r] = total(sum) * share, slopes[r] = total(along) * share;
  }
  for (long j = 0; j < columns; j++)
    d_x.add(0, j, [&](long r) {
      return (d_normed[j].row[r] - means[r] - widen(normed[j].row[r]) * slopes[r]) * scales[r];
    });
}

// A linear layer's parameters, or their gradients; weight is [inputs, parts * outputs]. A layer
// norm before it has its gain and shift here, and is folded into the weight and the bias.
struct Parameters {
  float *weight, *bias, *gain = nullptr, *shift = nullptr;
};

// Each part of the outputs (queries, keys and values) starts a new tile.
struct Linear {
  const Parameters given;
  const long inputs, outputs, parts;
  Buffer<Tile> weight;  // paired
  Buffer<Floats> bias;
  const Factors factors;  // of the weight

  Linear(Parameters given, long inputs, long outputs, long parts = 1)
      : given(given), inputs(inputs), outputs(outputs), parts(parts),
        weight(tiles_for(inputs), parts * tiles_for(outputs)), bias(weight.columns), factors(pack()) {}

  // Fills the weight and the bias.
  Tiles pack() {
    each_column([&](long j, long start, uint32_t mask) { bias(j) = load(given.bias + start, mask); });
    for (long i = 0; i < weight.rows; i++)
      each_column([&](long j, long start, uint32_t mask) {
        Floats shifted = bias(j);
        fill_paired(weight(i, j), [&](long r) {
          const long input = i * SIDE + r;
          if (input >= inputs) return Floats{};
          const Floats row = load(given.weight + input * parts * outputs + start, mask);
          if (!given.gain) return row;
          shifted += row * given.shift[input];
          return row * given.gain[input];
        });
        bias(j) = shifted;
      });
    return weight;
  }

  // Calls visit(tile column, its first output, mask of its outputs).
  template <class Visit>
  void each_column(Visit visit) const {
    for (long part = 0, j = 0; part < parts; part++)
      for (long start = 0; start < outputs; start += SIDE) visit(j++, part * outputs + start, first(outputs - start));
  }

  // Calls use(i, j, row) for each tile of the outputs, where row(r) gives that row of the tile.
  template <class Use>
  void apply(Tiles x, Use use) const {
    product(x, factors, [&](long i, long j, const Sums &sums) {
      use(i, j, [&sums, shift = bias(j)](long r) { return sums.row[r] + shift; });
    });
  }

  void add_to(const Rows y, Tiles x) const {
    apply(x, [&](long i, long j, auto row) { y.add(i, j, row); });
  }
};

// A linear layer in the backward pass. It takes up to `most` rows of tiles at a time.
struct Learner : Linear {
  Buffer<Tile> weight_transposed, x_transposed, d_y_paired;
  Buffer<Sums> d_weight, d_normed;
  Buffer<Floats> d_bias;
  const Factors transposed;  // of weight_transposed
  bool started = false;

  Learner(long most, Parameters given, long inputs, long outputs, long parts = 1)
      : Linear(given, inputs, outputs, parts), weight_transposed(weight.columns, weight.rows),
        x_transposed(weight.rows, most), d_y_paired(most), d_weight(weight.rows, weight.columns),
        d_normed(weight.rows), d_bias(weight.columns), transposed(transpose_weight()) {
    d_bias.clear();
  }

  Tiles transpose_weight() {
    for (long i = 0; i < weight.rows; i++)
      for (long j = 0; j < weight.columns; j++) {
        Tile plain;
        flip(plain, weight(i, j));
        pair(weight_transposed(j, i), plain);
      }
    return weight_transposed;
  }

  // Adds these tokens' share to the parameters' gradients.
  void learn(Tiles x, Tiles d_y) {
    for (long t = 0; t < x.rows; t++)
      for (long i = 0; i < x.columns; i++) transpose(x_transposed(i, t), x(t, i));
    const Factors inputs(x_transposed, 0, x.rows);
    const Words ones = narrow({splat(1), splat(1)});
    for (long j = 0; j < d_y.columns; j++) {
      for (long t = 0; t < x.rows; t++) {
        pair(d_y_paired(t), d_y(t, j));
        const Words *pairs = d_y_paired(t).row;
        Floats sum{};
        for (long p = 0; p < 16; p++) sum = {add_dots(sum.low, pairs[p], ones), add_dots(sum.high, pairs[p + 16], ones)};
        d_bias(j) += sum;
      }
      const Factors column(d_y_paired.part(0, x.rows));
      for (long i = 0; i < x.columns; i++) multiply(d_weight(i, j), inputs.row(i), column.column(0), x.rows, started);
    }
    started = true;
  }

  // Adds to d_x the gradient through this layer and the layer norm before it.
  void pass_back(Rows d_x, Tiles d_y, Tiles normed, const float *scales) {
    for (long t = 0; t < d_y.rows; t++) {
      const Factors row(d_y.part(t, 1));
      for (long i = 0; i < weight.rows; i++) multiply(d_normed(i), row.row(0), transposed.column(i), d_y.columns);
      normalize_backward(d_x.part(t * SIDE, SIDE), d_normed.data, normed.row(t), scales + t * SIDE);
    }
  }

  // Writes the gradients, with the layer norm's unfolded.
  void finish(Parameters d) const {
    each_column([&](long j, long start, uint32_t mask) { store(d.bias + start, mask, d_bias(j)); });
    for (long input = 0; input < inputs; input++) {
      Floats d_gain{}, d_shift{};
      each_column([&](long j, long start, uint32_t mask) {
        const long at = input * parts * outputs + start;
        Floats found = d_weight(input / SIDE, j).row[input % SIDE];
        if (given.gain) {
          const Floats row = load(given.weight + at, mask);
          d_gain += row * found, d_shift += row * d_bias(j);
          found = found * given.gain[input] + d_bias(j) * given.shift[input];
        }
        store(d.weight + at, mask, found);
      });
      if (given.gain) d.gain[input] = total(d_gain), d.shift[input] = total(d_shift);
    }
  }
};
