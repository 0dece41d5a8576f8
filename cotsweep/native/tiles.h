// Matrices as grids of 32 x 32 bf16 tiles.
//
// A tile is plain or paired. Row r of a plain tile holds that row's 32 numbers. Row 16 * h + p of a
// paired one interleaves rows 2p and 2p + 1, over half h of the columns. A product takes a
// plain tile and a paired one. Tiles that overhang a matrix are filled with zeros.
#pragma once
#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <memory>

constexpr long SIDE = 32;
using Vec = __m512;
using bf16 = uint16_t;

struct Floats {  // one row of a tile
  Vec low, high;
};
struct Tile {
  __m512i row[SIDE];
};
struct Sums {
  Floats row[SIDE];
};

static inline Vec splat(float x) { return _mm512_set1_ps(x); }
static inline Floats operator+(Floats a, Floats b) { return {a.low + b.low, a.high + b.high}; }
static inline Floats operator-(Floats a, Floats b) { return {a.low - b.low, a.high - b.high}; }
static inline Floats operator*(Floats a, Floats b) { return {a.low * b.low, a.high * b.high}; }
static inline Floats operator*(Floats a, float b) { return {a.low * b, a.high * b}; }
static inline Floats operator-(Floats a, float b) { return {a.low - b, a.high - b}; }
static inline void operator+=(Floats &a, Floats b) { a = a + b; }
static inline float total(Floats a) { return _mm512_reduce_add_ps(a.low + a.high); }

static inline long tiles_for(long size) { return (size + SIDE - 1) / SIDE; }

// A mask of the first `count` columns; the count may be negative, or more than a tile has.
static inline uint32_t first(long count) { return (1ul << std::clamp(count, 0l, SIDE)) - 1; }

static inline Floats only(uint32_t mask, Floats a) {
  return {_mm512_maskz_mov_ps(mask, a.low), _mm512_maskz_mov_ps(mask >> 16, a.high)};
}

static inline Floats load(const float *from, uint32_t mask) {
  return {_mm512_maskz_loadu_ps(mask, from), _mm512_maskz_loadu_ps(mask >> 16, from + 16)};
}

static inline void store(float *to, uint32_t mask, Floats a) {
  _mm512_mask_storeu_ps(to, mask, a.low);
  _mm512_mask_storeu_ps(to + 16, mask >> 16, a.high);
}

#if VNNI  // it has no instruction for this; ties go away from zero
static inline __m512i narrow(Floats a) {
  alignas(64) static constexpr uint16_t UPPER[] = {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                                                   33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
  auto rounded = [](Vec x) { return _mm512_add_epi32((__m512i)x, _mm512_set1_epi32(0x8000)); };
  return _mm512_permutex2var_epi16(rounded(a.low), _mm512_load_si512(UPPER), rounded(a.high));
}
#else
static inline __m512i narrow(Floats a) { return (__m512i)_mm512_cvtne2ps_pbh(a.high, a.low); }
#endif

static inline Floats widen(const __m512i &row) {
  auto half = [&](int h) { return (Vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(((const __m256i *)&row)[h]), 16); };
  return {half(0), half(1)};
}

// In each lane, sum + the dot product of a's and b's pairs.
static inline Vec add_dots(Vec sum, __m512i a, __m512i b) {
#if VNNI
  auto even = [](__m512i x) { return (Vec)_mm512_slli_epi32(x, 16); };
  auto odd = [](__m512i x) { return (Vec)_mm512_and_si512(x, _mm512_set1_epi32(0xffff0000)); };
  return sum + (even(a) * even(b) + odd(a) * odd(b));
#else
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#endif
}

// Fills a plain tile with row(r), for each r.
template <class Row>
static inline void fill(Tile &to, Row row) {
  for (long r = 0; r < SIDE; r++) to.row[r] = narrow(row(r));
}

static inline void round_sums(Tile &to, const Sums &sums) {
  fill(to, [&](long r) { return sums.row[r]; });
}

// Stores plain rows r and r + 1 in a paired tile.
static inline void set_pair(Tile &to, long r, __m512i even, __m512i odd) {
  const __m512i low = _mm512_unpacklo_epi16(even, odd), high = _mm512_unpackhi_epi16(even, odd);
  to.row[r / 2] = _mm512_permutex2var_epi64(low, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), high);
  to.row[r / 2 + 16] = _mm512_permutex2var_epi64(low, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), high);
}

// As set_pair, from floats. It rounds ties away from zero, which takes no shuffles.
static inline void set_pair(Tile &to, long r, Floats even, Floats odd) {
  auto join = [](Vec a, Vec b) {
    auto rounded = [](Vec x) { return _mm512_add_epi32((__m512i)x, _mm512_set1_epi32(0x8000)); };
    return _mm512_mask_blend_epi16(0xaaaaaaaa, _mm512_srli_epi32(rounded(a), 16), rounded(b));
  };
  to.row[r / 2] = join(even.low, odd.low);
  to.row[r / 2 + 16] = join(even.high, odd.high);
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

// Transposes, which turns a plain tile into a paired one and back. It may work in place.
static inline void flip(Tile &to, const Tile &from) {
  for (long half = 0; half < SIDE; half += 16) {  // each is 16 x 16 pairs
    __m512i a[16], b[16];
#pragma GCC unroll 8
    for (long i = 0; i < 16; i += 2) {
      a[i] = _mm512_unpacklo_epi32(from.row[half + i], from.row[half + i + 1]);
      a[i + 1] = _mm512_unpackhi_epi32(from.row[half + i], from.row[half + i + 1]);
    }
#pragma GCC unroll 8
    for (long n = 0; n < 8; n++) {
      const long i = n / 2 * 4, k = n % 2;
      b[i + 2 * k] = _mm512_unpacklo_epi64(a[i + k], a[i + k + 2]);
      b[i + 2 * k + 1] = _mm512_unpackhi_epi64(a[i + k], a[i + k + 2]);
    }
#pragma GCC unroll 8
    for (long n = 0; n < 8; n++) {
      const long i = n / 4 * 8 + n % 4;
      a[i] = _mm512_shuffle_i32x4(b[i], b[i + 4], 0x88);
      a[i + 4] = _mm512_shuffle_i32x4(b[i], b[i + 4], 0xdd);
    }
#pragma GCC unroll 8
    for (long i = 0; i < 8; i++) {
      to.row[half + i] = _mm512_shuffle_i32x4(a[i], a[i + 8], 0x88);
      to.row[half + i + 8] = _mm512_shuffle_i32x4(a[i], a[i + 8], 0xdd);
    }
  }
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
