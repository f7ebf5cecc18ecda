// Softmax over each row of a matrix. Like the plain function, it keeps probabilities that are subnormal.
#include <cmath>

#include "exponential.h"
#include "pool.h"

namespace c2jax {
namespace {

constexpr float kShift = 64;  // an exponent below minus this is raised by as much

INLINE Vec raised_exp(Vec x) {
  const Exponential e(at_least(x < -kShift ? x + kShift : x, splat(-87)));
  return e.power * (1 + e.rest);
}

// `y * exp(-kShift)`. Arithmetic would flush a subnormal result, whose bits count multiples of the least float.
INLINE Vec scaled_down(Vec y) {
  constexpr double kFactor = 1.603810890548638e-28;
  const Vec count = y * float(kFactor * 0x1p149);
  return count < 0x1p23f ? Vec(IntVec(count + 0x1p23f) - IntVec(splat(0x1p23f))) : y * float(kFactor);
}

void normalize_row(const float* x, Index size, float* y) {
  constexpr Index kSummed = 64 * kLanes;  // terms in one partial sum. A single sum over a long row would drift
  Vec tops = splat(-INFINITY);
  for_vectors(size,
              [&](Index i, auto n) INLINED { tops = lane_numbers() < int(n) ? at_least(tops, load(x + i, n)) : tops; });
  float top = -INFINITY;
  for (int lane = 0; lane < kLanes; ++lane) top = std::max(top, tops[lane]);
  double total = 0;
  for (Index first = 0; first < size; first += kSummed) {
    Vec sums = {};
    for_vectors(std::min(kSummed, size - first), [&](Index i, auto n) INLINED {
      const Vec gap = load(x + first + i, n) - top, raised = raised_exp(gap);
      store(y + first + i, raised, n);
      sums += ((gap < -kShift) | (lane_numbers() >= int(n))) ? Vec{} : raised;
    });
    total += sum_of(sums);
  }
  for_vectors(size, [&](Index i, auto n) INLINED {
    const Vec share = load(y + i, n) / float(total);
    store(y + i, load(x + i, n) - top < -kShift ? scaled_down(share) : share, n);
  });
}

}  // namespace

KERNEL(softmax) {
  const Tensor x = call.input("x");
  const Index size = x.shape[1];
  parallel_ranges(x.shape[0], 4 * size, [&](Index first, Index last) {
    for (Index row = first; row < last; ++row)
      normalize_row(x.as() + row * size, size, call.outputs[0].as() + row * size);
  });
}

}  // namespace c2jax
