// Products of bf16 tiles, summed in fp32: by AMX, by AVX-512 BF16, or in integers by VNNI or AVX2.
#pragma once
#include <sys/syscall.h>
#include <unistd.h>

#include "tiles.h"

// The halves of a tile that matter along each axis of a product. The other halves of the rows and
// columns may be left as they were, and the other half of the inner axis must add nothing.
enum Half { FIRST = 1, SECOND = 2, BOTH = 3 };
struct Needed {
  Half rows = BOTH, inner = BOTH, columns = BOTH;
};

typedef int32_t Pair __attribute__((may_alias));  // two neighbours in a tile's row

static inline long start_of(Half half) { return half == SECOND ? 16 : 0; }
static inline long end_of(Half half) { return half == FIRST ? 16 : 32; }

// Factors(tiles) stands for tiles that enter several products, and may be used only in its columns
// `from` to `to`. The tiles must not change while it is in use.
#if VNNI || AVX2
#include "aligned.h"
#else
struct Factors : Tiles {
  explicit Factors(Tiles tiles, long /*from*/ = 0, long /*to*/ = 0) : Tiles(tiles) {}
};
#endif

// sums (+)= the sum over k < count of plain a[k] times paired b[k]
#if VNNI || AVX2
template <class A, class B>
static inline void multiply(Sums &sums, LineOf<A> a, LineOf<B> b, long count, bool add = false, Needed needed = {}) {
  if (!count && !add) sums = {};
  Aligned room[2];
  for (long k = 0; k < count; k++) {
    const Aligned &left = aligned(room[0], a[k]), &right = aligned(room[1], b[k]);
    (needed.columns == BOTH ? multiply_aligned<2> : multiply_aligned<1>)(sums, left, right, add || k, needed);
  }
}
#elif AMX
static inline void multiply(Sums &sums, Line a, Line b, long count, bool add = false, Needed needed = {}) {
  asm volatile("" ::: "memory");  // GCC's tile intrinsics do not say which memory they use
  // Registers 0 to 3 hold the quarters of the sums. A lone half of an axis takes the first's place.
  const long top = needed.rows == SECOND ? 16 : 0, left = needed.columns == SECOND ? 16 : 0;
  const bool tall = needed.rows == BOTH, wide = needed.columns == BOTH;
  float *const corner = (float *)&sums.row[top] + left, *const below = corner + 16 * SIDE;
  if (add) {
    _tile_loadd(0, corner, 128);
    if (wide) _tile_loadd(1, corner + 16, 128);
    if (tall) _tile_loadd(2, below, 128);
    if (tall && wide) _tile_loadd(3, below + 16, 128);
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
  for (long k = 0; k < count; k++) {  // b streams past the first cache, so that a can stay there
    _tile_loadd(4, a[k].row + top, 64);
    _tile_stream_loadd(6, b[k].row + left, 64);
    _tile_dpbf16ps(0, 4, 6);
    if (wide) _tile_stream_loadd(7, b[k].row + 16, 64);
    if (wide) _tile_dpbf16ps(1, 4, 7);
    if (tall) _tile_loadd(5, a[k].row + 16, 64);
    if (tall) _tile_dpbf16ps(2, 5, 6);
    if (tall && wide) _tile_dpbf16ps(3, 5, 7);
  }
  _tile_stored(0, corner, 128);
  if (wide) _tile_stored(1, corner + 16, 128);
  if (tall) _tile_stored(2, below, 128);
  if (tall && wide) _tile_stored(3, below + 16, 128);
  asm volatile("" ::: "memory");
}
#else
// Sixteen sums at a time, which hides the instruction's latency: WIDE vectors in each of some rows.
template <long WIDE>
static void multiply_strips(Sums &sums, Line a, Line b, long count, bool add, Needed needed) {
  const long left = start_of(needed.columns);
  for (long top = start_of(needed.rows); top < end_of(needed.rows); top += 16 / WIDE) {
    auto stored = [&](long n) -> Vec & { return ((Vec *)&sums.row[top + n / WIDE])[left / 16 + n % WIDE]; };
    Vec sum[16];
#pragma GCC unroll 16
    for (long n = 0; n < 16; n++) sum[n] = add ? stored(n) : Vec{};
    for (long k = 0; k < count; k++)
      for (long p = start_of(needed.inner) / 2; p < end_of(needed.inner) / 2; p++)
#pragma GCC unroll 16
        for (long n = 0; n < 16; n++) {
          const __m512i factor = _mm512_set1_epi32(((const Pair *)&a[k].row[top + n / WIDE])[p]);
          sum[n] = add_dots(sum[n], b[k].row[left + n % WIDE * 16 + p], factor);
        }
#pragma GCC unroll 16
    for (long n = 0; n < 16; n++) stored(n) = sum[n];
  }
}

static inline void multiply(Sums &sums, Line a, Line b, long count, bool add = false, Needed needed = {}) {
  (needed.columns == BOTH ? multiply_strips<2> : multiply_strips<1>)(sums, a, b, count, add, needed);
}
#endif

// Calls use(i, j, sums) for each tile of plain a times paired b.
template <class Use>
static inline void product(Tiles a, const Factors &b, Use use) {
  Sums sums;
  for (long i = 0; i < a.rows; i++) {
    const Factors row(a.part(i, 1));
    for (long j = 0; j < b.columns; j++) {
      multiply(sums, row.row(0), b.column(j), a.columns);
      use(i, j, sums);
    }
  }
}

// While it lives, this thread may multiply tiles, and slow subnormals count as zero.
struct TileMode {
  const unsigned before = _mm_getcsr();
  TileMode() {
    _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#if AMX
    static const struct {
      uint8_t palette[16] = {1};
      uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } shapes;
    asm volatile("ldtilecfg %0" ::"m"(shapes));
#endif
  }
  ~TileMode() {
    _mm_setcsr(before);
#if AMX
    _tile_release();
#endif
  }
};

// Linux lends AMX's registers only to a process that asks. Whether products may be used.
extern "C" int enable_tiles() {
  constexpr long REQUEST_PERMISSION = 0x1023, TILE_DATA = 18;
  return !AMX || syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
