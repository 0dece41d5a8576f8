// Matrices as grids of 32 x 32 bf16 tiles.
//
// A tile is plain or paired. Row r of a plain tile holds that row's 32 numbers. Row 16 * h + p of a
// paired one interleaves rows 2p and 2p + 1, over half h of the columns. A product takes a
// plain tile and a paired one. Tiles that overhang a matrix are filled with zeros.
#pragma once
#include <memory>

#if AVX2
#include "avx2.h"
#else
#include "avx512.h"
#endif

static inline long tiles_for(long size) { return (size + SIDE - 1) / SIDE; }

// A mask of the first `count` columns; the count may be negative, or more than a tile has.
static inline uint32_t first(long count) { return (1ul << std::clamp(count, 0l, SIDE)) - 1; }

// Fills a plain tile with row(r), for each r.
template <class Row>
static inline void fill(Tile &to, Row row) {
  for (long r = 0; r < SIDE; r++) to.row[r] = narrow(row(r));
}

static inline void round_sums(Tile &to, const Sums &sums) {
  fill(to, [&](long r) { return sums.row[r]; });
}

template <class Row>
static inline void fill_paired(Tile &to, Row row) {
  for (long r = 0; r < SIDE; r += 2) {
    const auto even = row(r);
    set_pair(to, r, even, row(r + 1));
  }
}

static inline void pair(Tile &to, const Tile &plain) {
  fill_paired(to, [&](long r) { return plain.row[r]; });
}

// From plain to plain.
static inline void transpose(Tile &to, const Tile &from) {
  pair(to, from);
  flip(to, to);
}

template <class T>
struct LineOf {  // tiles along a row or a column
  const T *start;
  long step;
  const T &operator[](long k) const { return start[k * step]; }
};
using Line = LineOf<Tile>;

// A view, row by row.
template <class T>
struct Grid {
  T *data;
  long rows, columns;
  T &operator()(long i, long j = 0) const { return data[i * columns + j]; }
  LineOf<T> row(long i, long from = 0) const { return {&(*this)(i, from), 1}; }
  LineOf<T> column(long j, long from = 0) const { return {&(*this)(from, j), columns}; }
  Grid part(long from, long count) const { return {data + from * columns, count, columns}; }
};

// A grid with memory of its own, which starts unset.
template <class T>
struct Buffer : Grid<T> {
  explicit Buffer(long rows, long columns = 1) : Grid<T>{new T[rows * columns], rows, columns} {}
  Buffer(const Buffer &) = delete;
  ~Buffer() { delete[] this->data; }
  void clear() { std::fill_n(this->data, this->rows * this->columns, T{}); }
};

using Tiles = Grid<Tile>;

static inline Tiles as_tiles(const bf16 *data, long rows, long columns) { return {(Tile *)data, rows, columns}; }

static inline float &entry(Grid<Sums> matrix, long row, long column) {
  return ((float *)&matrix(row / SIDE, column / SIDE).row[row % SIDE])[column % SIDE];
}

// A view of a row-major fp32 matrix, addressed by row and by tile column.
struct Rows {
  float *data;
  long count, width;
  Rows part(long from, long most) const { return {data + from * width, std::min(most, count - from), width}; }
  uint32_t mask(long j) const { return first(width - j * SIDE); }
  Floats get(long r, long j) const { return r < count ? load(data + r * width + j * SIDE, mask(j)) : Floats{}; }

  // Adds row(r) to each row r that tile (i, j) has here.
  template <class Row>
  void add(long i, long j, Row row) const {
    const long live = std::min(SIDE, count - i * SIDE), step = width;
    const uint32_t columns = mask(j);
    float *to = data + i * SIDE * step + j * SIDE;
    for (long r = 0; r < live; r++, to += step) store(to, columns, load(to, columns) + row(r));
  }
};

static inline void to_tiles(Tiles to, Rows from) {
  for (long i = 0; i < to.rows; i++)
    for (long j = 0; j < to.columns; j++) fill(to(i, j), [&](long r) { return from.get(i * SIDE + r, j); });
}
