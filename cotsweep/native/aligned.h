// Products for processors without bf16, whose 16-bit integer products are twice as fast as fp32's.
// A part of products.h.
//
// A tile's numbers are aligned to its largest exponent, as integers of 13 bits and a sign. Those
// within a factor of 32 of that power of two stay exact, and the others move by 2^-13 of it at
// most. The 32 products of a row and a column then fit in 32 bits.
#pragma once

struct Aligned {
  __m512i row[SIDE];
  float unit;  // the worth of 1; NaN if the tile has a NaN or an infinity
};

static inline const Aligned &aligned(Aligned &, const Aligned &already) { return already; }

static inline const Aligned &aligned(Aligned &to, const Tile &from) {
  auto all = [](int x) { return _mm512_set1_epi16(x); };
  __m512i most{};  // shifted past the sign, so that the upper byte is the exponent
#pragma GCC unroll 8
  for (long r = 0; r < SIDE; r++) most = _mm512_max_epu16(most, _mm512_add_epi16(from.row[r], from.row[r]));
  const int top = _mm512_reduce_max_epu32(_mm512_max_epu16(most, _mm512_slli_epi32(most, 16))) >> 24;
  constexpr int BITS = 12;  // below the leading one
  to.unit = top == 255 ? __builtin_nanf("") : _mm_cvtss_f32(_mm_castsi128_ps(_mm_cvtsi32_si128(std::max(top - BITS, 0) << 23)));
  const __m512i ceiling = all(top << 8 | 0xff);
#pragma GCC unroll 4
  for (long r = 0; r < SIDE; r++) {
    const __m512i x = from.row[r], below = _mm512_srli_epi16(_mm512_sub_epi16(ceiling, _mm512_add_epi16(x, x)), 8);
    const __m512i digits = _mm512_or_si512(_mm512_and_si512(_mm512_slli_epi16(x, 6), all(0x1fc0)), all(0x2000));
    const __m512i size = _mm512_avg_epu16(_mm512_srlv_epi16(digits, below), __m512i{});  // halves, and rounds
    to.row[r] = _mm512_mask_sub_epi16(size, _mm512_movepi16_mask(x), __m512i{}, size);
  }
  return to;
}

struct Factors : Buffer<Aligned> {
  explicit Factors(Tiles tiles) : Factors(tiles, 0, tiles.columns) {}
  Factors(Tiles tiles, long from, long to) : Buffer(tiles.rows, tiles.columns) {
    for (long i = 0; i < rows; i++)
      for (long j = from; j < to; j++) aligned((*this)(i, j), tiles(i, j));
  }
};

// Sixteen sums at a time, which hides the instruction's latency: WIDE vectors in each of some rows.
template <long WIDE>
static void multiply_aligned(Sums &sums, const Aligned &a, const Aligned &b, bool add, Needed needed) {
  typedef int32_t Pair __attribute__((may_alias));
  static const Sums ZEROS{};
  const long left = start_of(needed.columns);
  const Vec unit = splat(a.unit * b.unit);
  for (long top = start_of(needed.rows); top < end_of(needed.rows); top += 16 / WIDE) {
    __m512i sum[16] = {};
    for (long p = start_of(needed.inner) / 2; p < end_of(needed.inner) / 2; p++)
#pragma GCC unroll 16
      for (long n = 0; n < 16; n++) {
        const __m512i factor = _mm512_set1_epi32(((const Pair *)&a.row[top + n / WIDE])[p]);
        // For the intrinsic, GCC copies each sum to another register and back.
        asm("vpdpwssd %2, %1, %0" : "+v"(sum[n]) : "v"(b.row[left + n % WIDE * 16 + p]), "v"(factor));
      }
    Vec *const after = (Vec *)&sums.row[top] + left / 16;
    const Vec *const before = add ? after : (const Vec *)&ZEROS;
#pragma GCC unroll 16
    for (long n = 0; n < 16; n++) {
      const long at = n / WIDE * 2 + n % WIDE;
      after[at] = _mm512_cvtepi32_ps(sum[n]) * unit + before[at];
    }
  }
}
