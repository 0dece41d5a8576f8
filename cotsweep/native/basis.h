// SOAP's power iteration on tiles: a basis times a covariance, then block Gram-Schmidt.
//
// A basis is plain tiles with one vector to a row. A covariance keeps only its tiles (i, j <= i).
#pragma once
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "products.h"

using Vectors = Grid<Floats>;  // one to a row

static inline float dot(const Floats *a, const Floats *b, long count) {
  Floats sum{};
  for (long j = 0; j < count; j++) sum += a[j] * b[j];
  return total(sum);
}

// Gives the length that the vector had.
static inline float to_unit_length(Floats *vector, long count) {
  const float length = std::sqrt(dot(vector, vector, count)), factor = 1 / (length + 1e-30f);
  for (long j = 0; j < count; j++) vector[j] = vector[j] * factor;
  return length;
}

// moved = basis * (covariance / its trace + RIDGE). The covariance goes in as the sum of two bf16
// numbers, or its weak directions would drown in the rounding of the strong ones.
static inline void apply_covariance(Vectors moved, Tiles basis, Grid<Sums> covariance) {
  constexpr float RIDGE = 1e-7f;  // keeps the directions that no gradient has taken
  const long side = basis.rows;
  float trace = 1e-30f;
  for (long n = 0; n < side * SIDE; n++) trace += entry(covariance, n, n);
  Buffer<Tile> coarse(side), fine(side);
  for (long j = 0; j < side; j++) {
    for (long k = 0; k < side; k++) {
      const Sums &stored = covariance(std::max(j, k), std::min(j, k));
      Tile high, low;
      fill(high, [&](long r) { return stored.row[r] * (1 / trace); });
      fill(low, [&](long r) { return stored.row[r] * (1 / trace) - widen(high.row[r]); });
      (k < j ? flip : pair)(coarse(k), high);
      (k < j ? flip : pair)(fine(k), low);
    }
    for (long i = 0; i < side; i++) {
      Sums sums;
      multiply(sums, basis.row(i), fine.column(0), side);
      multiply(sums, basis.row(i), coarse.column(0), side, true);
      for (long r = 0; r < SIDE; r++) moved(i * SIDE + r, j) = sums.row[r] + widen(basis(i, j).row[r]) * RIDGE;
    }
  }
}

// Builds a basis from panels of up to 32 vectors.
struct GramSchmidt {
  // A pass in bf16 leaves about 1% of what it should take out, so it is repeated until it takes
  // little. Two passes are usual.
  static constexpr float ENOUGH_LEFT = 0.8f;
  static constexpr long MOST_PASSES = 8;
  static constexpr long LAST_CHANCE = 3;  // a vector that still shrinks then gives way to a random one
  const Tiles basis;
  const long size, side = basis.rows;
  Buffer<Tile> paired{side, side}, transposed{side, side}, shares{1, side};
  long done = 0;
  std::minstd_rand random{};

  void add(Vectors panel) {
    const Tiles rounded = basis.part(done, 1);
    auto round = [&] {
      for (long j = 0; j < side; j++) fill(rounded(0, j), [&](long r) { return r < panel.rows ? panel(r, j) : Floats{}; });
    };
    for (long r = 0; r < panel.rows; r++) to_unit_length(&panel(r), side);
    round();
    for (long pass = 0, enough = false; pass < MOST_PASSES && !enough; pass++) {
      take_out_earlier(panel, rounded);
      enough = orthonormalize(panel, pass == LAST_CHANCE) > ENOUGH_LEFT;
      round();
    }
    for (long j = 0; j < side; j++) {
      pair(paired(done, j), rounded(0, j));
      flip(transposed(done, j), rounded(0, j));
    }
    done++;
  }

  // In fp32. Gives the shortest length that was left of a vector.
  float orthonormalize(Vectors panel, bool replace) {
    float shortest = 1;
    for (long r = 0; r < panel.rows; r++) {
      const float length = to_unit_length(&panel(r), side);
      shortest = std::min(shortest, length);
      if (replace && length < ENOUGH_LEFT) {
        for (long n = 0; n < size; n++) ((float *)&panel(r))[n] = float(random()) / random.max() - 0.5f;
        to_unit_length(&panel(r), side);
      }
      for (long later = r + 1; later < panel.rows; later++) {
        const float along = dot(&panel(r), &panel(later), side);
        for (long j = 0; j < side; j++) panel(later, j) = panel(later, j) - panel(r, j) * along;
      }
    }
    return shortest;
  }

  void take_out_earlier(Vectors panel, Tiles rounded) {
    Sums sums;
    for (long i = 0; i < done; i++) {
      multiply(sums, rounded.row(0), transposed.row(i), side);
      round_sums(shares(0, i), sums);
    }
    for (long j = 0; j < side; j++) {
      multiply(sums, shares.row(0), paired.column(j), done);
      for (long r = 0; r < panel.rows; r++) panel(r, j) = panel(r, j) - sums.row[r];
    }
  }
};

// One power iteration, strongest direction first. Gives each new vector's old place.
static inline std::vector<long> refresh_basis(Tiles basis, Grid<Sums> covariance, long size) {
  const long side = basis.rows;
  Buffer<Floats> moved(side * SIDE, side), panel(SIDE, side);
  apply_covariance(moved, basis, covariance);
  std::vector<float> strengths(size);
  for (long n = 0; n < size; n++) {
    Floats sum{};
    for (long j = 0; j < side; j++) sum += moved(n, j) * widen(basis(n / SIDE, j).row[n % SIDE]);
    strengths[n] = std::fmax(total(sum), 0.f);  // a NaN could not be sorted
  }
  std::vector<long> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](long a, long b) { return strengths[a] > strengths[b]; });
  GramSchmidt builder{basis, size};
  for (long start = 0; start < size; start += SIDE) {
    const long count = std::min(SIDE, size - start);
    for (long r = 0; r < count; r++) std::copy_n(&moved(order[start + r]), side, &panel(r));
    builder.add(panel.part(0, count));
  }
  return order;
}
