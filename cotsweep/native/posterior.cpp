// `posterior.rectified`, one neuron at a time. See that function for the method and the shapes.
#include <algorithm>
#include <cmath>
#include <vector>

constexpr double SPANNED = 1e-9;
constexpr int SWEEPS = 2;
constexpr int PADDED = (WIDTH + 3) / 4 * 4;
typedef double Vec __attribute__((vector_size(32)));

struct Row {
  Vec parts[PADDED / 4] = {};
  Row() = default;
  explicit Row(const double *values) { std::copy_n(values, WIDTH, reinterpret_cast<double *>(parts)); }
  double operator[](int i) const { return parts[i / 4][i % 4]; }
  void add(double scale, const Row &other) {
    for (int i = 0; i < PADDED / 4; i++) parts[i] += scale * other.parts[i];
  }
  double dot(const Row &other) const {
    Vec sum = {};
    for (int i = 0; i < PADDED / 4; i++) sum += parts[i] * other.parts[i];
    return sum[0] + sum[1] + sum[2] + sum[3];
  }
};

struct Factor {
  Row x;
  double precision = 0, pull = 0;
};

struct Neuron {
  double prior;
  Row weights, covariance[WIDTH], spread;
  double mean, variance;  // of w.x, for the last x given to `along`

  explicit Neuron(double prior) : prior(prior) {
    for (int i = 0; i < WIDTH; i++) covariance[i].parts[i / 4][i % 4] = prior;
  }

  bool along(const Row &x) {
    Row sum;
    for (int i = 0; i < WIDTH; i++) sum.add(x[i], covariance[i]);
    spread = sum, mean = weights.dot(x), variance = sum.dot(x);
    return variance > SPANNED * prior * x.dot(x);
  }

  void move(double new_mean, double new_variance) {
    const Row by = spread;
    const double shrink = (new_variance - variance) / (variance * variance);
    weights.add((new_mean - mean) / variance, by);
    for (int i = 0; i < WIDTH; i++) covariance[i].add(shrink * by[i], by);
  }

  void refit(Factor &factor) {
    if (!along(factor.x)) return;
    double rest_variance = variance / (1 - factor.precision * variance);
    double rest_mean = rest_variance * (mean / variance - factor.pull), deviation = std::sqrt(rest_variance);
    double z = std::clamp(-rest_mean / deviation, -30.0, 30.0);
    double hazard = std::sqrt(2 / M_PI) * std::exp(-z * z / 2) / std::erfc(-z / M_SQRT2);
    double cut_mean = rest_mean - deviation * hazard, cut_variance = rest_variance * (1 - hazard * (hazard + z));
    if (!(cut_variance > 0)) return;
    move(cut_mean, cut_variance);
    factor.precision = 1 / cut_variance - 1 / rest_variance;
    factor.pull = cut_mean / cut_variance - rest_mean / rest_variance;
  }

  bool solved() const {
    double trace = 0;
    for (int i = 0; i < WIDTH; i++) trace += covariance[i][i];
    return trace <= SPANNED * prior;
  }
};

extern "C" void rectified(const double *inputs, const double *outputs, const double *query_mean,
                          const double *query_variance, const double *prior, double *mean, double *variance,
                          long prompts, long examples, long count) {
  std::vector<Factor> factors;
  for (long prompt = 0; prompt < prompts; prompt++)
    for (long index = 0; index < count; index++) {
      Neuron neuron(*prior);
      bool solved = false;
      factors.clear();
      for (long n = prompt * examples; n < (prompt + 1) * examples; n++) {
        const long at = n * count + index;
        const Row asked(query_mean + n * WIDTH), x(inputs + n * WIDTH);
        double spread = 0;
        for (int i = 0; i < WIDTH; i++)
          spread += query_variance[n * WIDTH + i] *
                    (neuron.weights[i] * neuron.weights[i] + (solved ? 0 : neuron.covariance[i][i]));
        mean[at] = neuron.weights.dot(asked), variance[at] = spread;
        if (solved) continue;
        neuron.along(asked);
        variance[at] += neuron.variance;
        if (outputs[at] <= 0) factors.push_back({x});
        else if (neuron.along(x)) neuron.move(outputs[at], 0);
        solved = neuron.solved();
        for (int sweep = 0; sweep < SWEEPS && !solved; sweep++)
          for (auto factor = factors.rbegin(); factor != factors.rend(); ++factor) neuron.refit(*factor);
      }
    }
}
