// Batch normalization by the statistics of the batch, and its gradient.
#include <cmath>
#include <limits>

#include "channels.h"

namespace c2jax {
namespace {

// One pass, which moves `center` to the mean. It says whether the mean was near enough for the variance to be precise.
bool moments_about(Channels shape, const float* x, float* center, float* variance) {
  constexpr double kMostCancellation = 8;
  const ChannelSums<2> sums(shape, [=](auto lanes) INLINED {
    const Vec gap = lanes.read(x) - lanes.of(center);
    return std::array{gap, gap * gap};
  });
  bool precise = true;
  for (Index c = 0; c < shape.count; ++c) {
    const double shift = sums(0, c) / shape.samples(), spread = sums(1, c) / shape.samples() - shift * shift;
    variance[c] = std::max(spread, 0.);
    if (std::isfinite(center[c])) center[c] += shift;
    if (std::isfinite(shift)) precise &= std::isfinite(spread) && shift * shift <= kMostCancellation * spread;
  }
  return precise;
}

}  // namespace

// The new running mean and variance, and the batch's mean and inverse deviation.
KERNEL(batch_statistics) {
  const Channels shape(call.input("x"), call.integer("axis"));
  const float *x = call.input("x").as(), *old_mean = call.input("mean").as(), *old_var = call.input("var").as();
  float *mean = call.outputs[0].as(), *var = call.outputs[1].as();
  float *center = call.outputs[2].as(), *inverse = call.outputs[3].as();
  const Scratch<> variance(shape.count);
  std::fill_n(center, shape.count, 0);
  if (!moments_about(shape, x, center, variance.data())) moments_about(shape, x, center, variance.data());

  const float momentum = call.real("momentum"), epsilon = call.real("epsilon");
  const double n = shape.samples();
  const float unbias = n > 1 ? n / (n - 1) : std::numeric_limits<float>::quiet_NaN();
  for (Index c = 0; c < shape.count; ++c) {
    mean[c] = momentum * old_mean[c] + (1 - momentum) * center[c];
    var[c] = momentum * old_var[c] + (1 - momentum) * (variance[c] * unbias);
    inverse[c] = 1 / std::sqrt(variance[c] + epsilon);
  }
}

KERNEL(batch_norm) {
  const Channels shape(call.input("x"), call.integer("axis"));
  const float *x = call.input("x").as(), *center = call.input("center").as(), *inverse = call.input("inverse").as();
  const float *scale = call.input("scale").as(), *bias = call.input("bias").as();
  float* y = call.outputs[0].as();
  map_channels(shape, [=](auto lanes) INLINED {
    lanes.write(y, (lanes.read(x) - lanes.of(center)) * (lanes.of(scale) * lanes.of(inverse)) + lanes.of(bias));
  });
}

// The gradients of x, the scale and the bias.
KERNEL(batch_norm_gradient) {
  const Channels shape(call.input("x"), call.integer("axis"));
  const float *x = call.input("x").as(), *center = call.input("center").as(), *inverse = call.input("inverse").as();
  const float *scale = call.input("scale").as(), *dy = call.input("dy").as();
  float *dx = call.outputs[0].as(), *dscale = call.outputs[1].as(), *dbias = call.outputs[2].as();
  const ChannelSums<2> sums(shape, [=](auto lanes) INLINED {
    const Vec seed = lanes.read(dy);
    return std::array{seed, seed * (lanes.read(x) - lanes.of(center))};
  });
  const Scratch<> terms(3 * shape.count);
  float *factor = terms.data(), *level = factor + shape.count, *slope = level + shape.count;
  for (Index c = 0; c < shape.count; ++c) {
    dbias[c] = sums(0, c);
    dscale[c] = sums(1, c) * inverse[c];
    factor[c] = scale[c] * inverse[c];
    level[c] = sums(0, c) / shape.samples();
    slope[c] = sums(1, c) / shape.samples() * inverse[c] * inverse[c];
  }
  map_channels(shape, [=](auto lanes) INLINED {
    const Vec gap = lanes.read(x) - lanes.of(center);
    lanes.write(dx, (lanes.read(dy) - lanes.of(level) - gap * lanes.of(slope)) * lanes.of(factor));
  });
}

}  // namespace c2jax
