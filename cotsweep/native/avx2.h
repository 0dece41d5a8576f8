// The operations of avx512.h, which says what each does, on registers of half the size.
#pragma once
#include <cstring>

#include "rows.h"

template <class Operation, class... Vecs>
static inline Vec each(Operation operation, Vecs... x) {
  return {(__m256)operation(x.part[0]...), (__m256)operation(x.part[1]...)};
}

static inline Vec splat(float x) { return x; }

static inline float total(Floats a) {
  const Vec halves = a.low + a.high;
  const __m256 eight = halves.part[0] + halves.part[1];
  const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1), two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

static inline Vec rough_inverse(Vec x) {
  return each([](__m256 y) { return _mm256_rcp_ps(y); }, x);
}

static inline Vec rough_inverse_root(Vec x) {
  return each([](__m256 y) { return _mm256_rsqrt_ps(y); }, x);
}

static inline Vec mantissa_of(Vec x) {
  return each([](__m256 y) { return ((__m256i)y & _mm256_set1_epi32(0x7fffff)) | (__m256i)_mm256_set1_ps(1); }, x);
}

static inline Vec exponent_of(Vec x) {  // for positive x
  return each([](__m256 y) { return _mm256_cvtepi32_ps(_mm256_srli_epi32((__m256i)y, 23)) - 127.f; }, x);
}

static inline void invert_roots(float *x) {
  for (long n : {0, 8}) _mm256_storeu_ps(x + n, 1.f / _mm256_sqrt_ps(_mm256_loadu_ps(x + n)));
}

// Both give b where it is a NaN.
static inline Vec larger(Vec a, Vec b) {
  return each([](__m256 x, __m256 y) { return _mm256_max_ps(x, y); }, a, b);
}
static inline Vec smaller(Vec a, Vec b) {
  return each([](__m256 x, __m256 y) { return _mm256_min_ps(x, y); }, a, b);
}

// All ones in the lanes that a mask's lowest 8 bits name.
static inline __m256i lanes_of(uint32_t mask) {
  const __m256i bits = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
  return _mm256_cmpeq_epi32(_mm256_set1_epi32(mask) & bits, bits);
}

// a within the mask, and b outside it.
static inline Floats choose(uint32_t mask, Floats a, Floats b) {
  if (mask == ~0u) return a;
  auto half = [](uint32_t bits, Vec x, Vec y) {
    const Vec lanes{(__m256)lanes_of(bits), (__m256)lanes_of(bits >> 8)};
    return each([](__m256 on, __m256 p, __m256 q) { return _mm256_blendv_ps(q, p, on); }, lanes, x, y);
  };
  return {half(mask, a.low, b.low), half(mask >> 16, a.high, b.high)};
}

static inline Floats only(uint32_t mask, Floats a) { return choose(mask, a, {}); }

static inline Floats larger(Floats a, uint32_t mask, Floats b) {
  return choose(mask, {larger(a.low, b.low), larger(a.high, b.high)}, a);
}

// 2^x for x from -127, which gives 0, to 127.
static inline Vec exp2_of(Vec x) {
  const Vec whole = each([](__m256 y) { return _mm256_floor_ps(y); }, x);
  const Vec power = each([](__m256 y) { return _mm256_slli_epi32((__m256i)y, 23); }, whole + (ROUND + 127));
  return exp2_of_fraction(x - whole) * power;
}

static inline Floats exp2_where(uint32_t mask, Floats x) {
  return only(mask, {exp2_of(larger(-127.f, x.low)), exp2_of(larger(-127.f, x.high))});
}

static inline Floats load(const float *from, uint32_t mask) {
  auto four = [](auto part) { return Floats{{part(0), part(8)}, {part(16), part(24)}}; };
  if (mask == ~0u) return four([&](long n) { return _mm256_loadu_ps(from + n); });
  return four([&](long n) { return _mm256_maskload_ps(from + n, lanes_of(mask >> n)); });
}

static inline void store(float *to, uint32_t mask, Floats a) {
  auto four = [&](auto put) { put(0, a.low.part[0]), put(8, a.low.part[1]), put(16, a.high.part[0]), put(24, a.high.part[1]); };
  if (mask == ~0u) four([&](long n, __m256 x) { _mm256_storeu_ps(to + n, x); });
  else four([&](long n, __m256 x) { _mm256_maskstore_ps(to + n, lanes_of(mask >> n), x); });
}

static inline void store(Words &to, uint32_t mask, Words a) {
  const __m256i bits = _mm256_setr_epi16(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, -32768);
  for (long h : {0, 1})
    to.part[h] = _mm256_blendv_epi8(to.part[h], a.part[h], _mm256_cmpeq_epi16(_mm256_set1_epi16(mask >> 16 * h) & bits, bits));
}

// The nearest bf16 in each lane's upper half; ties go away from zero.
static inline __m256i rounded(__m256 x) { return _mm256_add_epi32((__m256i)x, _mm256_set1_epi32(0x8000)); }

static inline Words narrow(Floats a) {
  auto half = [](Vec x) {
    auto lower = [&](long n) { return _mm256_srli_epi32(rounded(x.part[n]), 16); };
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(lower(0), lower(1)), 0xd8);
  };
  return {half(a.low), half(a.high)};
}

static inline Floats widen(const Words &row) {
  auto part = [&](long n) { return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(((const __m128i *)&row)[n]), 16); };
  return {{part(0), part(1)}, {part(2), part(3)}};
}

// The first and the second number of each pair.
static inline __m256 even_of(__m256i x) { return (__m256)_mm256_slli_epi32(x, 16); }
static inline __m256 odd_of(__m256i x) { return (__m256)(x & _mm256_set1_epi32(0xffff0000)); }

static inline Vec add_dots(Vec sum, Words a, Words b) {
  return sum + each([](__m256i x, __m256i y) { return even_of(x) * even_of(y) + odd_of(x) * odd_of(y); }, a, b);
}

static inline void set_pair(Tile &to, long r, Words even, Words odd) {
  for (long h : {0, 1}) {
    const __m256i low = _mm256_unpacklo_epi16(even.part[h], odd.part[h]), high = _mm256_unpackhi_epi16(even.part[h], odd.part[h]);
    to.row[r / 2 + 16 * h] = {_mm256_permute2x128_si256(low, high, 0x20), _mm256_permute2x128_si256(low, high, 0x31)};
  }
}

static inline void set_pair(Tile &to, long r, Floats even, Floats odd) {
  auto join = [](__m256 a, __m256 b) { return _mm256_blend_epi16(_mm256_srli_epi32(rounded(a), 16), rounded(b), 0xaa); };
  to.row[r / 2] = {join(even.low.part[0], odd.low.part[0]), join(even.low.part[1], odd.low.part[1])};
  to.row[r / 2 + 16] = {join(even.high.part[0], odd.high.part[0]), join(even.high.part[1], odd.high.part[1])};
}

static inline void flip(Tile &to, const Tile &from) {
  for (long half = 0; half < SIDE; half += 16) {  // each is 16 x 16 pairs
    Words flipped[16];
    for (long top = 0; top < 16; top += 8)
      for (long c = 0; c < 4; c++) {  // 8 rows of 4 pairs become 4 rows of 8
        __m256i x[4];
        auto quarter = [&](long r) { return (const __m128i *)&from.row[half + top + r] + c; };
        for (long r = 0; r < 4; r++) x[r] = _mm256_loadu2_m128i(quarter(r + 4), quarter(r));
        const __m256i mixed[] = {_mm256_unpacklo_epi32(x[0], x[1]), _mm256_unpacklo_epi32(x[2], x[3]),
                                 _mm256_unpackhi_epi32(x[0], x[1]), _mm256_unpackhi_epi32(x[2], x[3])};
        for (long n : {0, 2}) {
          flipped[4 * c + n].part[top / 8] = _mm256_unpacklo_epi64(mixed[n], mixed[n + 1]);
          flipped[4 * c + n + 1].part[top / 8] = _mm256_unpackhi_epi64(mixed[n], mixed[n + 1]);
        }
      }
    std::memcpy(to.row + half, flipped, sizeof flipped);
  }
}
