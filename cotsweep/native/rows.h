// A tile's row as 32 floats or as 32 bf16 numbers, and arithmetic on it. tiles.h has the layouts.
#pragma once
#include <immintrin.h>

#include <algorithm>
#include <cstdint>

constexpr long SIDE = 32;
constexpr float ROUND = 12582912.f;  // adding it leaves the nearest integer in the low bits
using bf16 = uint16_t;

// A Vec is 16 floats, and Words are 32 numbers of 16 bits.
#if AVX2
struct Vec {
  __m256 part[2];
  Vec() = default;
  Vec(__m256 a, __m256 b) : part{a, b} {}
  Vec(float x) : Vec(_mm256_set1_ps(x), _mm256_set1_ps(x)) {}
};
struct Words {
  __m256i part[2];
};
static inline Vec operator+(Vec a, Vec b) { return {a.part[0] + b.part[0], a.part[1] + b.part[1]}; }
static inline Vec operator-(Vec a, Vec b) { return {a.part[0] - b.part[0], a.part[1] - b.part[1]}; }
static inline Vec operator*(Vec a, Vec b) { return {a.part[0] * b.part[0], a.part[1] * b.part[1]}; }
static inline Vec operator/(Vec a, Vec b) { return {a.part[0] / b.part[0], a.part[1] / b.part[1]}; }
#else
using Vec = __m512;
using Words = __m512i;
#endif

struct Floats {
  Vec low, high;
};
struct Tile {
  Words row[SIDE];
};
struct Sums {
  Floats row[SIDE];
};

static inline Floats operator+(Floats a, Floats b) { return {a.low + b.low, a.high + b.high}; }
static inline Floats operator-(Floats a, Floats b) { return {a.low - b.low, a.high - b.high}; }
static inline Floats operator*(Floats a, Floats b) { return {a.low * b.low, a.high * b.high}; }
static inline Floats operator*(Floats a, float b) { return {a.low * b, a.high * b}; }
static inline Floats operator-(Floats a, float b) { return {a.low - b, a.high - b}; }
static inline void operator+=(Floats &a, Floats b) { a = a + b; }

// 2^x to 1e-4, for x from 0 to 1.
static inline Vec exp2_of_fraction(Vec x) { return ((0.0780245f * x + 0.2260672f) * x + 0.6958335f) * x + 0.9999252f; }
