#include "moments.h"

#include <cmath>

namespace c2jax {
namespace {

// One pass, which moves `center` to the mean. It says whether the mean was near enough for the variance to be precise.
bool moments_about(Channels shape, const float* x, Index width, float* center, float* variance) {
  constexpr double kMostCancellation = 8;
  const ChannelSums<2> sums(shape, [=](auto lanes) INLINED {
    const Vec gap = lanes.read(x) - lanes.of(center);
    return std::array{gap, gap * gap};
  });
  bool precise = true;
  for (Index first = 0; first < shape.count; first += width) {
    double gaps = 0, squares = 0;
    for (Index c = first; c < first + width; ++c) gaps += sums(0, c), squares += sums(1, c);
    const double n = shape.samples() * width, shift = gaps / n, spread = squares / n - shift * shift;
    std::fill_n(variance + first, width, std::max(spread, 0.));
    if (std::isfinite(center[first])) std::fill_n(center + first, width, center[first] + shift);
    if (std::isfinite(shift)) precise &= std::isfinite(spread) && shift * shift <= kMostCancellation * spread;
  }
  return precise;
}

}  // namespace

void moments(Channels shape, const float* x, Index width, float* center, float* variance) {
  std::fill_n(center, shape.count, 0);
  if (!moments_about(shape, x, width, center, variance)) moments_about(shape, x, width, center, variance);
}

}  // namespace c2jax
