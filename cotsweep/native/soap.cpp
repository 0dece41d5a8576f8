// SOAP with bf16 products, for `count` matrices [inputs, outputs].
//
// Weights and gradients are row-major. The state is in tiles: bases in bf16, and the rest in fp32.
#include "basis.h"

// The index-th matrix of a stack.
template <class T>
static Grid<T> pick(const void *stack, long index, long rows, long columns) {
  return {(T *)stack + index * rows * columns, rows, columns};
}

static void transpose_all(Tiles to, Tiles from) {
  for (long i = 0; i < from.rows; i++)
    for (long j = 0; j < from.columns; j++) transpose(to(j, i), from(i, j));
}

// Takes a matrix into or out of two bases. Both ways call use(i, j, sums) for each tile.
struct Rotation {
  const long rows, columns;
  Buffer<Tile> half{rows, columns}, strip{columns}, left_transposed{rows, rows};

  template <class Use>
  void into(Tiles left, Tiles x, Tiles right, Use use) {
    turn_rows(x, [&](Tile &to, long k, long j) { flip(to, right(j, k)); });
    product(left, Factors(half), use);
  }

  template <class Use>
  void out_of(Tiles left, Tiles x, Tiles right, Use use) {
    turn_rows(x, [&](Tile &to, long k, long j) { pair(to, right(k, j)); });
    transpose_all(left_transposed, left);
    product(left_transposed, Factors(half), use);
  }

  // half = x times the matrix whose paired tiles `make` gives.
  template <class Make>
  void turn_rows(Tiles x, Make make) {
    const Factors left(x);
    Sums sums;
    for (long j = 0; j < columns; j++) {
      for (long k = 0; k < columns; k++) make(strip(k), k, j);
      const Factors right(strip);
      for (long i = 0; i < rows; i++) {
        multiply(sums, left.row(i), right.column(0), columns);
        fill_paired(half(i, j), [&](long r) { return sums.row[r]; });
      }
    }
  }
};

// covariance = keep * covariance + (1 - keep) * x * x'
static void blend(Grid<Sums> covariance, Tiles x, float keep) {
  Buffer<Tile> transposed(x.rows, x.columns);
  for (long n = 0; n < x.rows * x.columns; n++) flip(transposed.data[n], x.data[n]);
  const Factors left(x), right(transposed);
  Sums sums;
  for (long i = 0; i < x.rows; i++)
    for (long j = 0; j <= i; j++) {
      multiply(sums, left.row(i), right.row(j), x.columns);
      Floats *old = covariance(i, j).row;
      for (long r = 0; r < SIDE; r++) old[r] = old[r] * keep + sums.row[r] * (1 - keep);
    }
}

extern "C" void soap_covariances(float *const *gradients, float *left, float *right, float keep, long count,
                                 long inputs, long outputs) {
  const TileMode mode;
  const long rows = tiles_for(inputs), columns = tiles_for(outputs);
  Buffer<Tile> gradient(rows, columns), transposed(columns, rows);
  for (long m = 0; m < count; m++) {
    to_tiles(gradient, {gradients[m], inputs, outputs});
    transpose_all(transposed, gradient);
    blend(pick<Sums>(left, m, rows, rows), gradient, keep);
    blend(pick<Sums>(right, m, columns, columns), transposed, keep);
  }
}

// The mean is taken into the new bases, and the squares follow the new order.
extern "C" void soap_refresh(float *means, float *squares, bf16 *left_bases, bf16 *right_bases, const float *left,
                             const float *right, long count, long inputs, long outputs) {
  const TileMode mode;
  const long rows = tiles_for(inputs), columns = tiles_for(outputs);
  Rotation rotation{rows, columns};
  Buffer<Tile> x(rows, columns);
  Buffer<Sums> old(rows, columns);
  for (long m = 0; m < count; m++) {
    const Tiles l = pick<Tile>(left_bases, m, rows, rows), r = pick<Tile>(right_bases, m, columns, columns);
    const auto mean = pick<Sums>(means, m, rows, columns), square = pick<Sums>(squares, m, rows, columns);
    for (long n = 0; n < rows * columns; n++) round_sums(x.data[n], mean.data[n]);
    rotation.out_of(l, x, r, [&](long i, long j, const Sums &sums) { round_sums(x(i, j), sums); });
    const auto row_order = refresh_basis(l, pick<Sums>(left, m, rows, rows), inputs);
    const auto column_order = refresh_basis(r, pick<Sums>(right, m, columns, columns), outputs);
    rotation.into(l, x, r, [&](long i, long j, const Sums &sums) { mean(i, j) = sums; });
    std::copy_n(square.data, rows * columns, old.data);
    for (long i = 0; i < inputs; i++)
      for (long j = 0; j < outputs; j++) entry(square, i, j) = entry(old, row_order[i], column_order[j]);
  }
}

// 1 / (sqrt(square) + 1e-8), to 1e-3
static Vec over_spread(Vec square) { return rough_inverse(square * rough_inverse_root(square + 1e-30f) + 1e-8f); }

// Adam in the bases; `rate` has the correction for its bias in it.
extern "C" void soap_step(float *const *weights, float *const *gradients, float *means, float *squares,
                          const bf16 *left_bases, const bf16 *right_bases, float beta1, float beta2, float rate,
                          long count, long inputs, long outputs) {
  const TileMode mode;
  const long rows = tiles_for(inputs), columns = tiles_for(outputs);
  Rotation rotation{rows, columns};
  Buffer<Tile> x(rows, columns);
  for (long m = 0; m < count; m++) {
    const Tiles left = pick<Tile>(left_bases, m, rows, rows), right = pick<Tile>(right_bases, m, columns, columns);
    to_tiles(x, {gradients[m], inputs, outputs});
    rotation.into(left, x, right, [&](long i, long j, const Sums &gradient) {
      Floats *mean = pick<Sums>(means, m, rows, columns)(i, j).row;
      Floats *square = pick<Sums>(squares, m, rows, columns)(i, j).row;
      fill(x(i, j), [&](long r) {
        const Floats g = gradient.row[r];
        mean[r] = mean[r] * beta1 + g * (1 - beta1);
        square[r] = square[r] * beta2 + g * g * (1 - beta2);
        return mean[r] * Floats{over_spread(square[r].low), over_spread(square[r].high)};
      });
    });
    const Rows weight{weights[m], inputs, outputs};
    rotation.out_of(left, x, right, [&](long i, long j, const Sums &direction) {
      weight.add(i, j, [&](long r) { return direction.row[r] * -rate; });
    });
  }
}
