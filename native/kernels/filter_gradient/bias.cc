// A bias's gradient: the sum of `dy` over its pixels.
#include "products.h"

namespace c2jax::filter_gradient {

KERNEL(bias_gradient) {
  constexpr Index kBand = 32;  // the pixels of a partial sum, which stay in the cache while it crosses the channels
  const Tensor dy = call.input("dy");
  const Index channels = dy.shape.back(), slices = call.integer("slices");
  const Strips vectors{channels, kLanes, kLanes};
  sum_slices(call.outputs[0], slices, vectors, vectors, 1024, [&](const Task& task) {
    const Range pixels = Range{0, dy.size() / channels}.part(task.slice, slices);
    const Index first = task.groups.begin * kLanes, width = std::min(channels, task.groups.end * kLanes) - first;
    std::vector<Vec> totals(task.groups.size());
    for (Index begin = pixels.begin; begin < pixels.end; begin += kBand) {
      const Index end = std::min(pixels.end, begin + kBand);
      for_vectors(width, [&](Index i, auto count) {
        Vec sum = {};
        for (Index pixel = begin; pixel < end; ++pixel) {
          const float* from = dy.as() + pixel * channels + first + i;
          __builtin_prefetch(from + kBand * channels);
          sum += load(from, count);
        }
        totals[i / kLanes] += sum;
      });
    }
    std::memcpy(task.dw + first, totals.data(), width * sizeof(float));
  });
}

}  // namespace c2jax::filter_gradient
