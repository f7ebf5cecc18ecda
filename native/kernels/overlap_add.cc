// Adds up the windows along each row of an image. `windows` is [rows, windows, groups, pitch], and the first floats of
// its last axis are [taps, channels of a group].
#include "pool.h"
#include "vec.h"

namespace c2jax {
namespace {

INLINE void add(const float* from, Index from_step, float* to, Index to_step, Index count, Index channels) {
  for (; channels >= kLanes; channels -= kLanes, from += kLanes, to += kLanes) {
    for (Index i = 0; i < count; ++i) store(to + i * to_step, load(to + i * to_step) + load(from + i * from_step));
  }
  for (; channels; --channels, ++from, ++to) {
    for (Index i = 0; i < count; ++i) to[i * to_step] += from[i * from_step];
  }
}

}  // namespace

KERNEL(overlap_add) {
  const Tensor windows = call.input("windows"), image = call.outputs[0];
  const Index count = windows.shape[1], groups = windows.shape[2], pitch = windows.shape[3];
  const Index width = image.shape[image.shape.size() - 2], channels = image.shape.back(), per_group = channels / groups;
  const Index taps = call.integer("taps"), stride = call.integer("stride"), dilation = call.integer("dilation");
  const float* bias = call.input("bias").as();

  // Every row is alike. Tap by tap, no sum waits for the one before it.
  struct Term {
    Index from, to, count;
  };
  std::vector<Term> terms;
  for (Index tap = 0; tap < taps; ++tap) {
    const Index origin = tap * dilation - call.integer("pad");
    const Index first = origin < 0 ? ceil_div(-origin, stride) : 0;
    const Index end = origin < width ? std::min(count, ceil_div(width - origin, stride)) : 0;
    if (first < end)
      terms.push_back({first * groups * pitch + tap * per_group, (origin + first * stride) * channels, end - first});
  }
  parallel_ranges(windows.shape[0], count * groups * pitch, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const float* source = windows.as() + row * count * groups * pitch;
      float* sums = image.as() + row * width * channels;
      if (!bias) std::fill_n(sums, width * channels, 0.f);
      for (Index x = 0; bias && x < width; ++x) std::copy_n(bias, channels, sums + x * channels);
      for (const Term& term : terms) {
        for (Index group = 0; group < groups; ++group) {
          const float* from = source + term.from + group * pitch;
          float* to = sums + term.to + group * per_group;
          add(from, groups * pitch, to, stride * channels, term.count, per_group);
        }
      }
    }
  });
}

}  // namespace c2jax
