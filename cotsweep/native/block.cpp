// The two halves of a GPT-2 block in bf16, forward and backward, on one CPU core.
//
// Each adds to the fp32 residual stream x, or to its gradient d_x, in place. `parameters` and
// `gradients` list the layer norm's weight and bias, then those of the two linear layers. `normed`,
// `scales`, `qkv`, `mixed` and `log_sums` carry whole tiles from the forward to the backward pass.
#include "attention.h"
#include "gelu.h"
#include "layers.h"

constexpr long CHUNK = 4;  // rows of tiles that go through the feed-forward half together, in cache

static Parameters inward(float *const *all) { return {all[2], all[3], all[0], all[1]}; }
static Parameters outward(float *const *all) { return {all[4], all[5]}; }
static const Gelu GELU;

// Where one group's saved values lie.
struct Saved {
  Tiles normed, qkv, mixed;
  float *scales;
  Grid<Floats> log_sums;
  Saved(const Attention &a, long b, bf16 *normed, float *scales, bf16 *qkv, bf16 *mixed, float *log_sums)
      : normed(as_tiles(normed, 0, a.wide).part(b * a.length, a.length)),
        qkv(as_tiles(qkv, 0, 3 * a.wide).part(b * a.length, a.length)),
        mixed(as_tiles(mixed, 0, a.wide).part(b * a.length, a.length)), scales(scales + b * a.length * SIDE),
        log_sums{(Floats *)log_sums + b * a.heads * a.length, a.heads, a.length} {}
};

extern "C" void attention_forward(float *x, float *const *parameters, bf16 *normed, float *scales, bf16 *qkv,
                                  bf16 *mixed, float *log_sums, long batch, long tokens, long width, long heads) {
  const TileMode mode;
  const Linear in(inward(parameters), width, width, 3), out(outward(parameters), width, width);
  AttentionForward attention(tokens, width, heads);
  for (long b = 0, held = attention.group * tokens; b * attention.group < batch; b++) {
    const Rows rows = Rows{x, batch * tokens, width}.part(b * held, held);
    const Saved saved(attention, b, normed, scales, qkv, mixed, log_sums);
    normalize(saved.normed, saved.scales, rows);
    in.apply(saved.normed, [&](long i, long j, auto row) { fill(saved.qkv(i, j), row); });
    attention.run(saved.qkv, saved.mixed, saved.log_sums);
    out.add_to(rows, saved.mixed);
  }
}

extern "C" void attention_backward(float *d_x, float *const *parameters, float *const *gradients, bf16 *normed,
                                   float *scales, bf16 *qkv, bf16 *mixed, float *log_sums, long batch,
                                   long tokens, long width, long heads) {
  const TileMode mode;
  AttentionBackward attention(tokens, width, heads);
  const long length = attention.length, wide = attention.wide;
  Learner in(length, inward(parameters), width, width, 3), out(length, outward(parameters), width, width);
  Buffer<Tile> d_y(length, wide), d_mixed(length, wide), d_qkv(length, 3 * wide);
  d_qkv.clear();
  for (long b = 0, held = attention.group * tokens; b * attention.group < batch; b++) {
    const Rows rows = Rows{d_x, batch * tokens, width}.part(b * held, held);
    const Saved saved(attention, b, normed, scales, qkv, mixed, log_sums);
    to_tiles(d_y, rows);
    out.learn(saved.mixed, d_y);
    product(d_y, out.transposed, [&](long i, long j, const Sums &sums) { round_sums(d_mixed(i, j), sums); });
    attention.run(saved.qkv, saved.log_sums, d_mixed, d_qkv);
    in.learn(saved.normed, d_qkv);
    in.pass_back(rows, d_qkv, saved.normed, saved.scales);
  }
  in.finish(inward(gradients));
  out.finish(outward(gradients));
}

extern "C" void feed_forward(float *x, float *const *parameters, bf16 *normed, float *scales, long tokens,
                             long width) {
  const TileMode mode;
  const Linear up(inward(parameters), width, 4 * width), down(outward(parameters), 4 * width, width);
  Buffer<Tile> hidden(1, up.weight.columns);
  const Gelu gelu = GELU;
  for (long t = 0; t < tiles_for(tokens); t++) {
    const Rows rows = Rows{x, tokens, width}.part(t * SIDE, SIDE);
    const Tiles inputs = as_tiles(normed, 0, up.weight.rows).part(t, 1);
    normalize(inputs, scales + t * SIDE, rows);
    up.apply(inputs, [&](long i, long j, auto row) {
      Floats unused;
      fill(hidden(i, j), [&](long r) { return gelu(row(r), unused); });
    });
    down.add_to(rows, hidden);
  }
}

// The hidden layer is computed again, which is quicker than a trip to memory and back.
extern "C" void feed_backward(float *d_x, float *const *parameters, float *const *gradients, bf16 *normed,
                              float *scales, long tokens, long width) {
  const TileMode mode;
  Learner up(CHUNK, inward(parameters), width, 4 * width), down(CHUNK, outward(parameters), 4 * width, width);
  const long wide = up.weight.rows;
  Buffer<Tile> d_y(CHUNK, wide), hidden(CHUNK, up.weight.columns), d_hidden(CHUNK, up.weight.columns);
  const Gelu gelu = GELU;
  for (long t = 0; t < tiles_for(tokens); t += CHUNK) {
    const Rows rows = Rows{d_x, tokens, width}.part(t * SIDE, CHUNK * SIDE);
    const long count = tiles_for(rows.count);
    const Tiles inputs = as_tiles(normed, 0, wide).part(t, count);
    to_tiles(d_y.part(0, count), rows);
    const Factors d_outputs(d_y.part(0, count));
    up.apply(inputs, [&](long i, long j, auto row) {
      Sums d_gated;
      multiply(d_gated, d_outputs.row(i), down.transposed.column(j), wide);
      Tile &gated = hidden(i, j);
      fill(d_hidden(i, j), [&](long r) {
        Floats slope;
        gated.row[r] = narrow(gelu(row(r), slope));
        return d_gated.row[r] * slope;
      });
    });
    down.learn(hidden.part(0, count), d_y);
    up.learn(inputs, d_hidden);
    up.pass_back(rows, d_hidden.part(0, count), inputs, scales + t * SIDE);
  }
  up.finish(inward(gradients));
  down.finish(outward(gradients));
}
