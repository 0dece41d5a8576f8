// Products for processors without bf16, whose 16-bit integer products are twice as fast as fp32's.
// A part of products.h.
//
// A tile's numbers are aligned to its largest exponent, as integers of 13 bits and a sign. Those
// within a factor of 32 of that power of two stay exact, and the others move by 2^-13 of it at
// most. The 32 products of a row and a column then fit in 32 bits.
#pragma once

struct Aligned {
  Words row[SIDE];
  float unit;  // the worth of 1; NaN if the tile has a NaN or an infinity
};

static inline const Aligned &aligned(Aligned &, const Aligned &already) { return already; }

static const Sums ZEROS{};

// For a tile whose largest number has these exponent bits.
static inline float unit_for(int top) {
  constexpr int BITS = 12;  // below the leading one
  return top == 255 ? __builtin_nanf("") : _mm_cvtss_f32(_mm_castsi128_ps(_mm_cvtsi32_si128(std::max(top - BITS, 0) << 23)));
}

#if AVX2
static inline const Aligned &aligned(Aligned &to, const Tile &from) {
  const __m256i *const x = (const __m256i *)from.row;
  __m256i most{};  // shifted past the sign, so that the upper byte is the exponent
#pragma GCC unroll 8
  for (long n = 0; n < 2 * SIDE; n++) most = _mm256_max_epu16(most, _mm256_add_epi16(x[n], x[n]));
  const __m128i folded = _mm_max_epu16(_mm256_castsi256_si128(most), _mm256_extracti128_si256(most, 1));
  to.unit = unit_for(uint8_t(~_mm_cvtsi128_si32(_mm_minpos_epu16(~folded)) >> 8));
  const float factor = to.unit > 0 ? 1 / to.unit : 0;
  auto whole = [&](__m256 y) { return (__m256i)(y * factor + ROUND); };
#pragma GCC unroll 4
  for (long n = 0; n < 2 * SIDE; n++)
    ((__m256i *)to.row)[n] = _mm256_blend_epi16(whole(even_of(x[n])), _mm256_slli_epi32(whole(odd_of(x[n])), 16), 0xaa);
  return to;
}

// Eight sums at a time: 16 columns of four rows.
template <long WIDE>
static void multiply_aligned(Sums &sums, const Aligned &a, const Aligned &b, bool add, Needed needed) {
  const __m256 unit = _mm256_set1_ps(a.unit * b.unit);
  for (long left = start_of(needed.columns), half = 0; half < WIDE; left += 16, half++)
    for (long top = start_of(needed.rows); top < end_of(needed.rows); top += 4) {
      __m256i sum[8] = {};
#pragma GCC unroll 16
      for (long p = 0; p < 16; p++)
        if (needed.inner & (p < 8 ? FIRST : SECOND)) {
          const __m256i low = b.row[left + p].part[0], high = b.row[left + p].part[1];
#pragma GCC unroll 4
          for (long r = 0; r < 4; r++) {
            __m256i factor = _mm256_set1_epi32(((const Pair *)&a.row[top + r])[p]), spare;
            // For the intrinsics, GCC loads b again for each row, which costs a third of the speed.
            asm("vpmaddwd %4, %2, %3; vpmaddwd %5, %2, %2; vpaddd %3, %0, %0; vpaddd %2, %1, %1"
                : "+x"(sum[2 * r]), "+x"(sum[2 * r + 1]), "+&x"(factor), "=&x"(spare)
                : "x"(low), "x"(high));
          }
        }
      __m256 *const after = (__m256 *)&sums.row[top] + left / 8;
      const __m256 *const before = add ? after : (const __m256 *)&ZEROS;
#pragma GCC unroll 8
      for (long n = 0; n < 8; n++) {
        const long at = n / 2 * 4 + n % 2;
        after[at] = _mm256_cvtepi32_ps(sum[n]) * unit + before[at];
      }
    }
}
#else
static inline const Aligned &aligned(Aligned &to, const Tile &from) {
  auto all = [](int x) { return _mm512_set1_epi16(x); };
  __m512i most{};  // shifted past the sign, so that the upper byte is the exponent
#pragma GCC unroll 8
  for (long r = 0; r < SIDE; r++) most = _mm512_max_epu16(most, _mm512_add_epi16(from.row[r], from.row[r]));
  const int top = _mm512_reduce_max_epu32(_mm512_max_epu16(most, _mm512_slli_epi32(most, 16))) >> 24;
  to.unit = unit_for(top);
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

// Sixteen sums at a time, which hides the instruction's latency: WIDE vectors in each of some rows.
template <long WIDE>
static void multiply_aligned(Sums &sums, const Aligned &a, const Aligned &b, bool add, Needed needed) {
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
#endif

struct Factors : Buffer<Aligned> {
  explicit Factors(Tiles tiles) : Factors(tiles, 0, tiles.columns) {}
  Factors(Tiles tiles, long from, long to) : Buffer(tiles.rows, tiles.columns) {
    for (long i = 0; i < rows; i++)
      for (long j = from; j < to; j++) aligned((*this)(i, j), tiles(i, j));
  }
};
