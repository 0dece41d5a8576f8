// Operations on rows and tiles, in AVX-512. avx2.h has the same ones.
//
// Bit c of a mask stands for column c.
#pragma once
#include "rows.h"

static inline Vec splat(float x) { return _mm512_set1_ps(x); }
static inline float total(Floats a) { return _mm512_reduce_add_ps(a.low + a.high); }
static inline Vec rough_inverse(Vec x) { return _mm512_rcp14_ps(x); }
static inline Vec rough_inverse_root(Vec x) { return _mm512_rsqrt14_ps(x); }
static inline Vec mantissa_of(Vec x) { return _mm512_getmant_ps(x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero); }
static inline Vec exponent_of(Vec x) { return _mm512_getexp_ps(x); }

// x = 1 / sqrt(x), for 16 numbers.
static inline void invert_roots(float *x) { _mm512_storeu_ps(x, 1.f / _mm512_sqrt_ps(_mm512_loadu_ps(x))); }

// The larger of a and b, or a outside the mask.
static inline Floats larger(Floats a, uint32_t mask, Floats b) {
  return {_mm512_mask_max_ps(a.low, mask, a.low, b.low), _mm512_mask_max_ps(a.high, mask >> 16, a.high, b.high)};
}

// 2^x to 1e-4, or 0 outside the mask.
static inline Floats exp2_where(uint32_t mask, Floats x) {
  auto half = [](__mmask16 live, Vec x) {
    const Vec rest = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(live, exp2_of_fraction(rest), x);
  };
  return {half(mask, x.low), half(mask >> 16, x.high)};
}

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

static inline void store(Words &to, uint32_t mask, Words a) { _mm512_mask_storeu_epi16(&to, mask, a); }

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
