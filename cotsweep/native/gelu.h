// GPT-2's GELU, x * gate(x), and its slope.
#pragma once
#include <cmath>

#include "tiles.h"

#if AVX2
// Its registers cannot hold tables, so the gate is computed: it is a sigmoid of a cubic.
struct HalfRowGelu {
  Vec operator()(Vec x, Vec &slope) const {
    constexpr float LINEAR = 1.5957691f, CUBIC = 0.044715f * LINEAR, TO_BITS = -float(M_LOG2E);
    const Vec inside = smaller(8.f, larger(-8.f, x)), square = inside * inside;  // past 8, the gate is 0 or 1
    const Vec gate = 1.f / (1.f + exp2_of(inside * (square * (CUBIC * TO_BITS) + LINEAR * TO_BITS)));
    slope = (gate - gate * gate) * (inside * (square * (3 * CUBIC) + LINEAR)) + gate;
    return x * gate;
  }
};
#else
// The gate is 32 parabolas, good to 2e-4, that are looked up in registers. The first is exactly 0,
// and the last exactly 1.
struct HalfRowGelu {
  static constexpr float STEP = 0.25f, START = -4.f;
  Floats constant{}, linear{}, square{};

  HalfRowGelu() {
    auto gate = [](double x) { return 0.5 + 0.5 * std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)); };
    float terms[3][SIDE] = {};
    for (long n = 1; n < SIDE - 1; n++) {
      const double x = START + n * STEP, h = STEP * std::sqrt(3) / 4;  // through Chebyshev's nodes
      const double slope = (gate(x + h) - gate(x - h)) / (2 * h);
      const double bend = (gate(x + h) - 2 * gate(x) + gate(x - h)) / (2 * h * h);
      terms[0][n] = gate(x) - slope * x + bend * x * x, terms[1][n] = slope - 2 * bend * x, terms[2][n] = bend;
    }
    terms[0][SIDE - 1] = 1;
    constant = load(terms[0], ~0u), linear = load(terms[1], ~0u), square = load(terms[2], ~0u);
  }

  Vec operator()(Vec x, Vec &slope) const {
    const Vec inside = _mm512_min_ps(_mm512_max_ps(x, splat(START)), splat(START + (SIDE - 1) * STEP));
    const __m512i piece = (__m512i)(inside * (1 / STEP) + (ROUND - START / STEP));
    auto term = [&](const Floats &table) { return _mm512_permutex2var_ps(table.low, piece, table.high); };
    const Vec bend = term(square), inner = bend * x + term(linear), gate = inner * x + term(constant);
    slope = (bend * x + inner) * x + gate;
    return x * gate;
  }
};
#endif

struct Gelu {
  HalfRowGelu half;
  Floats operator()(Floats x, Floats &slope) const { return {half(x.low, slope.low), half(x.high, slope.high)}; }
};
