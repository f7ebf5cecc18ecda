// Int8 pooling. Padding never is the maximum, and counts as zero in an average.
#include "pool.h"
#include "window.h"

namespace c2jax {
namespace {

// Each vector of outputs is `reduce(each_tap)`. That calls `body(levels, count)` on the taps that lie in the image.
//
// A vector may run on into the next pixel, whose own results then overwrite it.
template <class Reduce>
void pool(const Sliding& sliding, const Reduce& reduce) {
  const Index line_size = sliding.across.outputs * sliding.channels;
  parallel_ranges(sliding.images * sliding.down.outputs, line_size * sliding.taps() / 4, [&](Index first, Index last) {
    const Sliding s = sliding;  // which no store of a byte can alias
    const Level *x_end = s.pixel(s.images, 0, 0), *y_end = s.y + last * line_size;
    for (Index line = first; line < last; ++line) {
      const Index image = line / s.down.outputs;
      const Index top = s.down.begin(line % s.down.outputs), bottom = s.down.end(line % s.down.outputs);
      for (Index output = 0; output < s.across.outputs; ++output) {
        const Index left = s.across.begin(output), right = s.across.end(output);
        for (Index channel = 0; channel < s.channels; channel += kLevels) {
          const auto each_tap = [&](const auto& body) INLINED {
            for (Index row = top; row < bottom; ++row) {
              const Level* from = s.pixel(image, row, left) + channel;
              for (Index column = left; column < right; ++column, from += s.channels) body(from, x_end - from);
            }
          };
          Level* to = s.y + line * line_size + output * s.channels + channel;
          write(to, reduce(each_tap), y_end - to);
        }
      }
    }
  });
}

}  // namespace

KERNEL(int8_max_pool) {
  const Levels lowest = Levels{} + Level(call.integer("lowest"));
  pool(Sliding(call), [=](const auto& each_tap) INLINED {
    Levels most = lowest;
    each_tap([&](const Level* from, Index count) INLINED {
      const Levels levels = read<Levels>(from, count);
      most = levels > most ? levels : most;
    });
    return most;
  });
}

// The factor is `multiplier / 2**shift`, and no product of it overflows. Ties go away from zero.
KERNEL(int8_average_pool) {
  const Sums multiplier = Sums{} + std::uint32_t(call.integer("multiplier"));
  const int shift = call.integer("shift"), y_zero = call.integer("y_zero"), lowest = call.integer("lowest");
  const std::uint32_t x_zero = call.integer("x_zero");
  const auto level = [=](Sums sums) INLINED {
    const auto scaled = [&](Longs x) INLINED {
      return (multiply_even(Sums(x), multiplier) + (std::uint64_t(1) << (shift - 1))) >> shift;
    };
    const Sums sign = Sums(IntVec(sums) >> 31);
    const Longs size = Longs((sums ^ sign) - sign);
    return IntVec((Sums(scaled(size) | scaled(size >> 32) << 32) ^ sign) - sign + y_zero);
  };
  pool(Sliding(call), [=](const auto& each_tap) INLINED {
    Sums a = {}, b = {};
    std::uint32_t zeros = 0;
    each_tap([&](const Level* from, Index count)
                 INLINED { a += widen(from, count), b += widen(from + kLanes, count - kLanes), zeros += x_zero; });
    return saturate(level(a - zeros), level(b - zeros), lowest);
  });
}

}  // namespace c2jax
