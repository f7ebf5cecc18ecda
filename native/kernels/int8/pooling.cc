// Int8 pooling. Padding never is the maximum, and counts as zero in an average.
#include "pool.h"
#include "window.h"

namespace c2jax {
namespace {

// Each vector of outputs is `reduce(each_tap, count)`, where `each_tap(body)` calls `body` on the taps in the image.
template <class Reduce>
void pool(const Sliding& s, const Reduce& reduce) {
  const Index pixels = s.images * s.down.outputs * s.across.outputs;
  parallel_ranges(pixels, s.taps() * s.channels / 4, [&, s](Index first, Index last) {
    for (Index at = first; at < last; ++at) {
      const Index line = at / s.across.outputs, image = line / s.down.outputs;
      const Index top = s.down.source(line % s.down.outputs, 0), left = s.across.source(at % s.across.outputs, 0);
      const Index bottom = std::min(top + s.down.kernel, s.down.size);
      const Index right = std::min(left + s.across.kernel, s.across.size);
      const auto vector = [&](Index channel, auto count) INLINED {
        const auto each_tap = [&](const auto& body) INLINED {
          for (Index row = std::max<Index>(top, 0); row < bottom; ++row) {
            for (Index column = std::max<Index>(left, 0); column < right; ++column) {
              body(s.pixel(image, row, column) + channel);
            }
          }
        };
        write(s.y + at * s.channels + channel, reduce(each_tap, count), count);
      };
      for_levels(s.channels, vector);
    }
  });
}

}  // namespace

KERNEL(int8_max_pool) {
  const Levels lowest = Levels{} + Level(call.integer("lowest"));
  pool(Sliding(call), [&](const auto& each_tap, auto count) INLINED {
    Levels most = lowest;
    each_tap([&](const Level* from) INLINED {
      const Levels levels = read<Levels>(from, count);
      most = levels > most ? levels : most;
    });
    return most;
  });
}

KERNEL(int8_average_pool) {
  using Doubles = Vector<double, kLanes>;
  const Sliding sliding(call);
  const double factor = call.real("factor");
  const int y_zero = call.integer("y_zero"), lowest = call.integer("lowest");
  const int most = std::min(256 / factor + 1, 2147483647.0);  // larger sums saturate, and might overflow when scaled
  const auto level = [&](Sums sums) INLINED {
    const IntVec sum = IntVec(sums), size = sum < 0 ? IntVec(-sums) : sum;
    const Doubles scaled = __builtin_convertvector(size > most ? most : size, Doubles) * factor;
    const IntVec steps = __builtin_convertvector(scaled + 0.5, IntVec);
    return (sum < 0 ? -steps : steps) + y_zero;
  };
  pool(sliding, [&](const auto& each_tap, auto count) INLINED {
    Sums a = {}, b = {};
    each_tap([&](const Level* from) INLINED {
      a += widen(from, count) - sliding.x_zero;
      b += widen(from + kLanes, count - kLanes) - sliding.x_zero;
    });
    return saturate(level(a), level(b), lowest);
  });
}

}  // namespace c2jax
