// Batch normalization by the statistics of the batch, and its gradient. A residual and a Relu may follow it.
#include <cmath>
#include <limits>

#include "moments.h"

namespace c2jax {
namespace {

struct Normalized {
  const float *x, *center, *inverse, *scale, *bias;

  explicit Normalized(const Call& call)
      : x(call.input("x").as()),
        center(call.input("center").as()),
        inverse(call.input("inverse").as()),
        scale(call.input("scale").as()),
        bias(call.input("bias").as()) {}

  INLINE Vec gap(auto lanes) const { return lanes.read(x) - lanes.of(center); }
  INLINE Vec factor(auto lanes) const { return lanes.of(scale) * lanes.of(inverse); }
  INLINE Vec operator()(auto lanes) const { return gap(lanes) * factor(lanes) + lanes.of(bias); }
};

// With `Relu`, the cotangent is that of a Relu's output. Computing its input again is cheaper than reading it.
template <bool Relu>
void pull_back(const Call& call) {
  const Channels shape(call.input("x"), call.integer("axis"));
  const Normalized normalized(call);
  const auto seed = [normalized, dy = call.input("dy").as()](auto lanes) INLINED {
    const Vec given = lanes.read(dy);
    return Relu ? (normalized(lanes) > 0 ? given : Vec{}) : given;
  };
  const ChannelSums<2> sums(shape, [=](auto lanes) INLINED {
    const Vec dy = seed(lanes);
    return std::array{dy, dy * normalized.gap(lanes)};
  });
  float *dx = call.outputs[0].as(), *dscale = call.outputs[1].as(), *dbias = call.outputs[2].as();
  const Scratch<> terms(2 * shape.count);
  float *level = terms.data(), *slope = level + shape.count;
  for (Index c = 0; c < shape.count; ++c) {
    const double inverse = normalized.inverse[c];
    dbias[c] = sums(0, c);
    dscale[c] = sums(1, c) * inverse;
    level[c] = sums(0, c) / shape.samples();
    slope[c] = sums(1, c) / shape.samples() * inverse * inverse;
  }
  map_channels(shape, [=](auto lanes) INLINED {
    const Vec centered = seed(lanes) - lanes.of(level) - normalized.gap(lanes) * lanes.of(slope);
    lanes.write(dx, centered * normalized.factor(lanes));
  });
}

}  // namespace

// The new running mean and variance, and the batch's mean and inverse deviation.
KERNEL(batch_statistics) {
  const Channels shape(call.input("x"), call.integer("axis"));
  const float *x = call.input("x").as(), *old_mean = call.input("mean").as(), *old_var = call.input("var").as();
  float *mean = call.outputs[0].as(), *var = call.outputs[1].as();
  float *center = call.outputs[2].as(), *inverse = call.outputs[3].as();
  const Scratch<> variance(shape.count);
  moments(shape, x, 1, center, variance.data());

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
  const Normalized normalized(call);
  const float* residual = call.input("residual").as();
  const Vec low = splat(call.integer("relu") ? 0 : -INFINITY);
  float* y = call.outputs[0].as();
  map_channels(Channels(call.input("x"), call.integer("axis")), [=](auto lanes) INLINED {
    const Vec value = normalized(lanes);
    lanes.write(y, at_least(residual ? value + lanes.read(residual) : value, low));
  });
}

// The gradients of x, the scale and the bias.
KERNEL(batch_norm_gradient) { call.integer("relu") ? pull_back<true>(call) : pull_back<false>(call); }

}  // namespace c2jax
