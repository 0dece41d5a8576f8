// `descent.descend_on_relu`. Each lane fits the same neuron to a different number of examples.
#include <algorithm>
#include <cmath>

#include "simd.h"

constexpr int GROUP = 4;          // examples at once, whose sums do not wait for each other
constexpr float SETTLED = 1e-6f;  // a step this short is near rounding, and ends the descent

extern "C" void descend(const float *x, const float *outputs, const float *start, const float *rates,
                        float *fitted, long prompts, long examples, long neurons, long steps) {
  for (long prompt = 0; prompt < prompts; prompt++)
    for (long neuron = 0; neuron < neurons; neuron++)
      for (long first = 0; first < examples; first += LANES) {
        const long end = std::min(first + LANES, examples);
        Vec weights[WIDTH], rate;
        Ints n;
        for (long lane = 0; lane < LANES; lane++) n[lane] = std::min(first + lane, end - 1), rate[lane] = rates[n[lane]];
        for (long i = 0; i < WIDTH; i++) weights[i] = start[(prompt * neurons + neuron) * WIDTH + i] - Vec{};
        for (long step = 0; step < steps; step++) {
          Vec pull[WIDTH] = {};
          for (int example = 0; example < end - 1; example += GROUP) {
            const float *rows[GROUP];
            Vec z[GROUP] = {};
            for (int g = 0; g < GROUP; g++) rows[g] = x + (prompt * examples + std::min<long>(example + g, end - 1)) * WIDTH;
#pragma GCC unroll 32
            for (long i = 0; i < WIDTH; i++)
              for (int g = 0; g < GROUP; g++) z[g] += weights[i] * rows[g][i];
            for (int g = 0; g < GROUP; g++) {
              const float output = outputs[(rows[g] - x) / WIDTH * neurons + neuron];
              z[g] = (Vec)((Ints)(output - z[g]) & (z[g] > 0) & (n > example + g));
            }
#pragma GCC unroll 32
            for (long i = 0; i < WIDTH; i++)
              for (int g = 0; g < GROUP; g++) pull[i] += z[g] * rows[g][i];
          }
          Vec moved{};
          for (long i = 0; i < WIDTH; i++) weights[i] += pull[i] *= rate, moved += pull[i] * pull[i];
          bool settled = true;
          for (long lane = 0; lane < LANES; lane++) settled &= moved[lane] < SETTLED * SETTLED;
          if (settled) break;
        }
        for (long lane = 0; lane < end - first; lane++)
          for (long i = 0; i < WIDTH; i++)
            fitted[((prompt * examples + first + lane) * neurons + neuron) * WIDTH + i] = weights[i][lane];
      }
}
