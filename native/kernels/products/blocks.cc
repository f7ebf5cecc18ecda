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

// Meanwhile it prefetches a quarter of a panel from `ahead` floats after each panel.
template <int Height>
void multiply_tiles(Input a, Input panels, Index ahead, Index depth, Index columns, const Result result) {
  const float* rows[Height];
  UNROLL for (int row = 0; row < Height; ++row) rows[row] = a[row];
  // Rows that lie a multiple of 4 KiB apart compete for one set of the first cache.
  alignas(64) float apart[Height][kDepth + 16];
  if (Height > 6 && a.stride % 1024 == 0) {
    UNROLL for (int row = 0; row < Height; ++row) rows[row] = std::copy_n(a[row], depth, apart[row]) - depth;
  }
  for (Index column = 0; column < columns; column += kPanel) {
    const float* panel = panels[column / kPanel];
    UNROLL for (int row = 0; row < Height; ++row) {
      for (int at = 0; at < kPanel; at += 16) {
        __builtin_prefetch(result.y[row] + column + at, 1);
        if (result.addend.data) __builtin_prefetch(result.addend[row] + column + at);
      }
    }
    Tile<Height> tile = {};
    tile.add_product(rows, depth, panel, panel + ahead);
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

// At most kDepth deep. Each row of `panels` is a panel, and the panel that will take its place is `ahead` floats on.
void multiply_part(Input a, Input panels, Index ahead, Index rows, Index depth, Index columns, Result result) {
  // Tiles of about equal height, since a last one of a row or two would wait on its own sums.
  for (Index row = 0, tiles = ceil_div(rows, kRows); tiles; --tiles) {
    const Index quarter = ahead ? ahead + tiles % 4 * depth * kPanel / 4 : 0;
    with_constant<kRows>(ceil_div(rows - row, tiles), [&](auto height) {
      multiply_tiles<height>(a.from(row, 0), panels, quarter, depth, columns, result.from(row, 0));
      row += height;
    });
  }
}

void pack_and_multiply(const Product& p, Index matrix, Grid::Block block) {
  const auto [top, rows, left, columns] = block;
  const Index most = std::min(p.depth, kDepth), band_stride = round_up(most, kLanes) + kLanes;
  const Scratch own(most * round_up(columns, kPanel)), band(p.trans_a ? kBand * band_stride : 0);
  const Input a = p.a(matrix), b = p.b(matrix);
  for (Index k = 0; k < p.depth; k += kDepth) {
    const Index depth = std::min(kDepth, p.depth - k);
    const Result result = p.result(matrix).from(top, left).part(k == 0);
    const Input panels{own.data(), depth * kPanel};
    pack(p.trans_b ? b.from(left, k) : b.from(k, left), p.trans_b, depth, columns, own.data());
    if (!p.trans_a) {
      multiply_part(a.from(top, k), panels, 0, rows, depth, columns, result);
      continue;
    }
    for (Index row = 0; row < rows; row += kBand) {
      const Index height = std::min(kBand, rows - row);
      const Output transposed{band.data(), band_stride};
      transpose_into(a.from(k, top + row), depth, height, round_up(depth, kLanes), transposed);
      multiply_part(transposed, panels, 0, height, depth, columns, result.from(row, 0));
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

void multiply(Input a, const float* panels, Index rows, Index depth, Index columns, Result result) {
  // Few rows soon need the next panels, so those must fit in the second cache too.
  const Index width = rows > kBand ? kWidth : 4 * kPanel;
  for (Index left = 0; left < columns; left += width) {
    for (Index k = 0; k < depth; k += kDepth) {
      const bool last = k + kDepth >= depth;
      const Input part{panels + left * depth + k * kPanel, depth * kPanel};
      const Index ahead = rows > kBand ? 0 : last ? width * depth - k * kPanel : kDepth * kPanel;
      multiply_part(a.from(0, k), part, ahead, rows, std::min(kDepth, depth - k), std::min(width, columns - left),
                    result.from(0, left).part(k == 0));
    }
  }
}

// Flat blocks would read or pack `b` more often, and narrow ones `a`.
Grid::Grid(Index rows, Index columns, Index cost, Index batch)
    : rows(rows), columns(columns), down(1), across(ceil_div(columns, kWidth)) {
  constexpr Index kLeastWork = 1 << 16;  // multiplications. Fewer rows than a tile take as long as half a tile
  const Index tiles = ceil_div(rows, kRows), panels = ceil_div(columns, kPanel);
  const double work = double(batch * std::max<Index>(rows, kRows / 2) * columns) * cost;
  const Index most = std::min<double>(8 * threads(), work / kLeastWork);
  while (down < tiles || across < panels) {
    const Index blocks = batch * size();
    if (blocks >= most || (blocks % threads() == 0 && blocks >= 2 * threads())) break;
    ++(across == panels || (rows / down > columns / across && down < tiles) ? down : across);
  }
}

Grid::Block Grid::operator[](Index block) const {
  const Index i = block / across, j = block % across, panels = ceil_div(columns, kPanel);
  const Index top = rows * i / down, left = panels * j / across * kPanel;
  return {top, rows * (i + 1) / down - top, left, std::min(columns, panels * (j + 1) / across * kPanel) - left};
}

KERNEL(product) {
  const Product p(call);
  const Grid grid(p.rows, p.columns, p.depth, p.batch);
  const Index cost = ceil_div(p.rows * p.columns, grid.size()) * p.depth / kLanes;
  parallel_ranges(p.batch * grid.size(), cost, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) pack_and_multiply(p, i / grid.size(), grid[i % grid.size()]);
  });
}

// `b` is what `pack_panels` made.
KERNEL(packed_product) {
  const Product p(call);
  const Grid grid(p.rows, p.columns, p.depth);
  parallel_for(grid.size(), [&](Index i) {
    const auto [top, rows, left, columns] = grid[i];
    multiply(p.a(0).from(top, 0), p.b(0).data + left * p.depth, rows, p.depth, columns, p.result(0).from(top, left));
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
