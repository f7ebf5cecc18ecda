// Transposes each matrix of a batch.
#include "pool.h"
#include "vec.h"

namespace c2jax {
namespace {

// An image's two or three planes, pixel by pixel. Square blocks would be mostly padding.
template <int Rows>
void interleave(const float* x, Index columns, Index begin, Index end, float* y) {
  for (Index column = begin; column < end; ++column) {
    UNROLL for (int row = 0; row < Rows; ++row) y[column * Rows + row] = x[row * columns + column];
  }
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
  constexpr Index kBlock = 64;
  const Index rows = call.integer("rows"), columns = call.integer("columns");
  const Index down = ceil_div(rows, kBlock), across = ceil_div(columns, kBlock);
  const Index blocks = call.outputs[0].size() / (rows * columns) * down * across;
  const float* source = call.input("x").as();
  parallel_ranges(blocks, std::min(rows, kBlock) * std::min(columns, kBlock), [&](Index first, Index last) {
    for (Index block = first; block < last; ++block) {
      const Index offset = block / (down * across) * rows * columns;
      const Index top = block / across % down * kBlock, begin = block % across * kBlock;
      const Index bottom = std::min(rows, top + kBlock), end = std::min(columns, begin + kBlock);
      const float* x = source + offset;
      float* y = call.outputs[0].as() + offset;
      if (rows < 4) {
        with_constant<3>(rows, [&](auto count) { interleave<count>(x, columns, begin, end, y); });
      } else {
        transpose_block(x, rows, columns, top, bottom, begin, end, y);
      }
    }
  });
}

}  // namespace c2jax
