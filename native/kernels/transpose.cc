// Transposes each matrix of a batch.
#include "pool.h"
#include "vec.h"

namespace c2jax {
namespace {

// One of the three vectors that hold `kLanes` pixels of three channels each.
template <int Part, int... Lane>
INLINE Vec interleaved(Vec red, Vec green, Vec blue, std::integer_sequence<int, Lane...>) {
  constexpr auto pixel = [](int lane) { return (Part * kLanes + lane) / 3; };
  constexpr auto channel = [](int lane) { return (Part * kLanes + lane) % 3; };
  const Vec two = __builtin_shufflevector(red, green, (channel(Lane) == 1 ? kLanes : 0) + pixel(Lane)...);
  return __builtin_shufflevector(two, blue, (channel(Lane) == 2 ? kLanes + pixel(Lane) : Lane)...);
}

// A picture's three planes, pixel by pixel. Square blocks would be mostly padding.
void interleave(const float* x, Index columns, Index begin, Index end, float* y) {
  constexpr std::make_integer_sequence<int, kLanes> lanes;
  for (; begin + kLanes <= end; begin += kLanes) {
    const Vec red = load(x + begin), green = load(x + columns + begin), blue = load(x + 2 * columns + begin);
    store(y + 3 * begin, interleaved<0>(red, green, blue, lanes));
    store(y + 3 * begin + kLanes, interleaved<1>(red, green, blue, lanes));
    store(y + 3 * begin + 2 * kLanes, interleaved<2>(red, green, blue, lanes));
  }
  for (Index i = 3 * begin; i < 3 * end; ++i) y[i] = x[i % 3 * columns + i / 3];
}

void transpose_block(const float* x, Index rows, Index columns, Index top, Index bottom, Index begin, Index end,
                     float* y) {
  for (Index column = begin; column < end; column += kLanes) {
    for (Index row = top; row < bottom; row += kLanes) {
      const auto move = [&](auto height, auto width) INLINED {
        Vec block[kLanes] = {};
        UNROLL for (int i = 0; i < kLanes; ++i) {
          if (i < height) block[i] = load(x + (row + i) * columns + column, width);
        }
        transpose(block);
        UNROLL for (int i = 0; i < kLanes; ++i) {
          if (i < width) store(y + (column + i) * rows + row, block[i], height);
        }
      };
      const bool whole = row + kLanes <= bottom && column + kLanes <= end;
      whole ? move(kLanes, kLanes) : move(bottom - row, end - column);
    }
  }
}

}  // namespace

KERNEL(transpose) {
  const Index rows = call.integer("rows"), columns = call.integer("columns");
  const Index side = std::min(rows, columns) < 16 ? 512 : 64;  // of a block
  const Index down = ceil_div(rows, side), across = ceil_div(columns, side);
  const Index blocks = call.outputs[0].size() / (rows * columns) * down * across;
  const float* source = call.input("x").as();
  parallel_ranges(blocks, std::min(rows, side) * std::min(columns, side), [&](Index first, Index last) {
    for (Index block = first; block < last; ++block) {
      const Index offset = block / (down * across) * rows * columns;
      const Index top = block / across % down * side, begin = block % across * side;
      const Index bottom = std::min(rows, top + side), end = std::min(columns, begin + side);
      const float* x = source + offset;
      float* y = call.outputs[0].as() + offset;
      if (rows == 3) {
        interleave(x, columns, begin, end, y);
      } else {
        transpose_block(x, rows, columns, top, bottom, begin, end, y);
      }
    }
  });
}

}  // namespace c2jax
