// GCC/Clang vector extensions, so that one source serves AVX-512, AVX2 and NEON.
#pragma once
#include <cstdint>

#if defined(LANES)  // tests build the widths of other processors
#elif defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

typedef float Vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4)));

static inline Vec splat(float x) { return x - Vec{}; }
static inline Vec &at(float *p) { return *reinterpret_cast<Vec *>(p); }
static inline Vec load(const float *p) { return *reinterpret_cast<const Vec *>(p); }
static inline Vec choose(Ints mask, Vec a, Vec b) { return (Vec)(((Ints)a & mask) | ((Ints)b & ~mask)); }
