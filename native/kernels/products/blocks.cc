// The general matrix product. Each task takes a block of the result, and packs the part of `b` that it needs.
#include "pool.h"
#include "product.h"
#include "scratch.h"

namespace c2jax::products {
namespace {

constexpr Index kWidth = 256;  // the most columns of a block
constexpr Index kBand = 48;    // the rows of `a` that are transposed at a time: whole tiles, and whole cache lines

// Transposes `x[:rows, :columns]`. The rows of `y` are filled up with zeros to `padded`, a multiple of kLanes.
void transpose_into(Input x, Index rows, Index columns, Index padded, Output y) {
  for (Index row = 0; row < padded; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      const auto move = [&](auto height, auto width) INLINED {
        Vec block[kLanes] = {};
        UNROLL for (int i = 0; i < kLanes; ++i) {
          if (i < height) block[i] = load(x[row + i] + column, width);
        }
        transpose(block);
        UNROLL for (int i = 0; i < kLanes; ++i) {
          if (i < width) store(y[column + i] + row, block[i]);
        }
      };
      const bool whole = row + kLanes <= rows && column + kLanes <= columns;
      whole ? move(kLanes, kLanes) : move(rows - row, columns - column);
    }
  }
}

template <int Height>
void multiply_tiles(Input a, Input panels, Index depth, Index columns, const Result result) {
  const float* rows[Height];
  UNROLL for (int row = 0; row < Height; ++row) rows[row] = a[row];
  for (Index column = 0; column < columns; column += kPanel) {
    const float* panel = panels[column / kPanel];
    UNROLL for (int row = 0; row < Height; ++row) __builtin_prefetch(result.y[row] + column + kPanel - 1, 1);
    Tile<Height> tile = {};
    tile.add_product(rows, depth, panel, panel);
    if (column + kPanel <= columns) {
      tile.each([&](Vec sum, int row, int at) INLINED { result.write(row, column + at, sum, kLanes); });
    } else {
      float edge[Height][kPanel];
      tile.each([&](Vec sum, int row, int at) INLINED { store(&edge[row][at], sum); });
      for (int row = 0; row < Height; ++row) {
        for (Index at = column; at < columns; at += kLanes) {
          result.write(row, at, load(&edge[row][at - column]), columns - at);
        }
      }
    }
  }
}

// How many blocks the result has each way. Flat ones would pack `b` more often, and narrow ones read `a` more often.
std::pair<Index, Index> divide(const Product& p) {
  constexpr Index kLeastWork = 1 << 17;  // multiplications
  const Index tiles = ceil_div(p.rows, kRows), panels = ceil_div(p.columns, kPanel);
  const Index most = std::min<double>(16 * threads(), double(p.batch * p.rows * p.columns) * p.depth / kLeastWork);
  Index down = 1, across = ceil_div(p.columns, kWidth);
  while (down < tiles || across < panels) {
    const Index blocks = p.batch * down * across;
    if (blocks >= most || (blocks % threads() == 0 && blocks >= 2 * threads())) break;
    const bool tall = p.rows / down > (p.trans_a ? 1 : 2) * p.columns / across;
    ++(across == panels || (tall && down < tiles) ? down : across);
  }
  return {down, across};
}

void multiply_block(const Product& p, Index matrix, Index top, Index rows, Index left, Index columns, bool packed) {
  const Index most = std::min(p.depth, kDepth), band_stride = round_up(most, kLanes) + kLanes;
  const Scratch own(packed ? 0 : most * round_up(columns, kPanel)), band(p.trans_a ? kBand * band_stride : 0);
  const Input a = p.a(matrix), b = p.b(matrix);
  for (Index k = 0; k < p.depth; k += kDepth) {
    const Index depth = std::min(kDepth, p.depth - k);
    const Result result = p.result(matrix).from(top, left).part(k == 0, k + depth == p.depth);
    const Input panels =
        packed ? Input{b.data, p.depth * kPanel}.from(left / kPanel, k * kPanel) : Input{own.data(), depth * kPanel};
    if (!packed) pack(p.trans_b ? b.from(left, k) : b.from(k, left), p.trans_b, depth, columns, own.data());
    if (!p.trans_a) {
      multiply(a.from(top, k), panels, rows, depth, columns, result);
      continue;
    }
    for (Index row = 0; row < rows; row += kBand) {
      const Index height = std::min(kBand, rows - row);
      const Output transposed{band.data(), band_stride};
      transpose_into(a.from(k, top + row), depth, height, round_up(depth, kLanes), transposed);
      multiply(transposed, panels, height, depth, columns, result.from(row, 0));
    }
  }
}

}  // namespace

void pack(Input b, bool transposed, Index depth, Index columns, float* panels) {
  if (transposed) {
    for (Index column = 0; column < columns; column += kPanel) {
      transpose_into(b.from(column, 0), columns - column, depth, kPanel, {panels + column * depth, kPanel});
    }
    return;
  }
  constexpr Index kStreams = 8;  // rows that are read side by side
  for (Index top = 0; top < depth; top += kStreams) {
    for (Index column = 0; column < columns; column += kPanel) {
      const Index count = columns - column;
      for (Index k = top; k < std::min(depth, top + kStreams); ++k) {
        float* to = panels + column * depth + k * kPanel;
        store(to, load(b[k] + column, count));
        store(to + kLanes, count > kLanes ? load(b[k] + column + kLanes, count - kLanes) : Vec{});
      }
    }
  }
}

void multiply(Input a, Input panels, Index rows, Index depth, Index columns, Result result) {
  // Tiles of about equal height, since a last one of a row or two would wait on its own sums.
  for (Index row = 0, tiles = ceil_div(rows, kRows); tiles; --tiles) {
    with_constant<kRows>(ceil_div(rows - row, tiles), [&](auto height) {
      multiply_tiles<height>(a.from(row, 0), panels, depth, columns, result.from(row, 0));
      row += height;
    });
  }
}

// If `b` is `packed`, it is one matrix that `pack_panels` made.
KERNEL(product) {
  const Product p(call);
  const bool packed = call.integer("packed");
  const auto [down, across] = divide(p);
  const Index panels = ceil_div(p.columns, kPanel);
  const Index cost = ceil_div(p.rows, down) * ceil_div(panels, across) * p.depth;
  parallel_ranges(p.batch * down * across, cost, [&, down = down, across = across](Index first, Index last) {
    for (Index block = first; block < last; ++block) {
      const Index i = block / across % down, j = block % across;
      const Index top = p.rows * i / down, bottom = p.rows * (i + 1) / down;
      const Index left = panels * j / across * kPanel, right = std::min(p.columns, panels * (j + 1) / across * kPanel);
      multiply_block(p, block / (down * across), top, bottom - top, left, right - left, packed);
    }
  });
}

KERNEL(pack_panels) {
  const Tensor matrix = call.input("b"), panels = call.outputs[0];
  const bool transposed = call.integer("trans_b");
  const Index depth = panels.shape[1], columns = matrix.size() / depth;
  const Input b{matrix.as(), transposed ? depth : columns};
  parallel_ranges(panels.shape[0], depth * kPanel, [&](Index first, Index last) {
    const Index left = first * kPanel, width = std::min(columns, last * kPanel) - left;
    pack(transposed ? b.from(left, 0) : b.from(0, left), transposed, depth, width, panels.as() + left * depth);
  });
}

}  // namespace c2jax::products
