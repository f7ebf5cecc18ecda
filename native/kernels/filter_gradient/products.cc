#include "products.h"

#include "pool.h"
#include "scratch.h"

namespace c2jax::filter_gradient {
namespace {

constexpr int kNarrowRows = 12;  // with one vector in each

template <int Rows, int Vectors>
__attribute__((noinline)) void add_tile(const Products& products, const float* left, const float* right,
                                        const Index* rows, Index columns, float* to) {
  UNROLL for (int row = 0; row < Rows; ++row) __builtin_prefetch(to + std::max<Index>(rows[row], 0), 1);
  Tile<Rows, Vectors> tile;
  tile.each([](Vec& sum, int, int) INLINED { sum = Vec{}; });
  const Index pitch = products.pitch;
#pragma GCC unroll 2
  for (const Index pixel : products.pixels) {
    tile.add_outer([&](int row) INLINED { return left[pixel + row]; }, right);
    right += pitch;
  }
  const bool overwrites = products.overwrites;
  const auto finish = [&](auto width) INLINED {
    tile.each([&](Vec& sum, int row, int column) INLINED {
      if (rows[row] < 0) return;
      float* at = to + rows[row] + column;
      store(at, overwrites ? sum : sum + load(at, width - column), width - column);
    });
  };
  columns >= Vectors* kLanes ? finish(Vectors * kLanes) : finish(columns);
}

}  // namespace

void Products::add(const float* left, const float* right, std::span<const Index> rows, float* to) const {
  const int most = columns > kLanes ? kRows : kNarrowRows;
  for (int row = 0, count = rows.size(), tiles = (count + most - 1) / most; tiles; --tiles) {
    const int height = (count - row) / tiles;
    const float* panel = right;
    for (Index column = 0; column < columns; column += kPanel, panel += panel_size) {
      const auto add = [&]<int Rows, int Vectors>() INLINED {
        add_tile<Rows, Vectors>(*this, left + row, panel, &rows[row], columns - column, to + column);
      };
      if (columns - column > kLanes) {
        with_constant<kRows>(height, [&](auto n) INLINED { add.template operator()<n, 2>(); });
      } else {
        with_constant<kNarrowRows>(height, [&](auto n) INLINED { add.template operator()<n, 1>(); });
      }
    }
    row += height;
  }
}

std::vector<Range> Strips::list(Range groups, Range strips) const {
  std::vector<Range> found;
  for (Index group = groups.begin; group < groups.end; ++group) {
    for (Index i = strips.begin; i < strips.end; ++i) found.push_back(span(group, {i, i + 1}));
  }
  return found;
}

void sum_slices(const Tensor& dw, Index slices, const Strips& inputs, const Strips& outputs, Index widest,
                const std::function<void(const Task&)>& body) {
  const Index groups = inputs.groups(), size = dw.size();
  Index layers, down, across;
  // Each block packs its own operands, so they shrink only to keep the threads busy.
  for (;; widest /= 2) {
    layers = ceil_div(groups, std::max<Index>(widest / std::max(inputs.per_group, outputs.per_group), 1));
    down = std::min(inputs.count(), ceil_div(inputs.per_group, widest));
    across = std::min(outputs.count(), ceil_div(outputs.per_group, widest));
    if (slices * layers * down * across >= 2 * threads() - 1 || widest <= 2 * kLine) break;
  }
  const Index blocks = layers * down * across, apart = odd_lines(size);
  const Scratch<> others((slices - 1) * apart);
  parallel_for(slices * blocks, [&](Index i) {
    const Index slice = i / blocks;
    body({slice, Range{0, groups}.part(i % blocks / (down * across), layers),
          Range{0, inputs.count()}.part(i / across % down, down), Range{0, outputs.count()}.part(i % across, across),
          slice ? &others[(slice - 1) * apart] : dw.as()});
  });
  if (slices == 1) return;
  parallel_ranges(ceil_div(size, kLanes), slices * kLanes, [&](Index begin, Index end) {
    for (Index i = begin * kLanes; i < end * kLanes; i += kLanes) {
      Vec sum = load(dw.as() + i, size - i);
      for (Index slice = 1; slice < slices; ++slice) sum += load(&others[(slice - 1) * apart + i], size - i);
      store(dw.as() + i, sum, size - i);
    }
  });
}

}  // namespace c2jax::filter_gradient
