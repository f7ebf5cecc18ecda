// Products with few rows or few columns. Those would not repay packing the large operand, so they read it as it lies.
#include "pool.h"
#include "product.h"

namespace c2jax::products {
namespace {

constexpr int kWide = 4, kHigh = kRegisters == 32 ? 4 : 3;  // a tile of dot products

using Four = float __attribute__((vector_size(16)));

// The sum of each vector's lanes.
INLINE Four totals_of(const Vec (&sums)[kWide]) {
  Four parts[kWide];
  UNROLL for (int i = 0; i < kWide; ++i) {
    const Vec v = sums[i];
    parts[i] = Four{v[0], v[1], v[2], v[3]};
    UNROLL for (int at = 4; at < kLanes; at += 4) parts[i] += Four{v[at], v[at + 1], v[at + 2], v[at + 3]};
  }
  const auto add_pairs = [](Four a, Four b) INLINED {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
  };
  return add_pairs(add_pairs(parts[0], parts[1]), add_pairs(parts[2], parts[3]));
}

// Past the edge of `b`, its last row is read again.
template <int Height>
void dot_tile(Input a, Input b, Index depth, Index width, const Result result) {
  const float* right[kWide];
  UNROLL for (int i = 0; i < kWide; ++i) right[i] = b[std::min<Index>(i, width - 1)];
  Vec sums[Height][kWide] = {};
  for_vectors(depth, [&](Index k, auto count) INLINED {
    Vec left[Height];
    UNROLL for (int row = 0; row < Height; ++row) left[row] = load(a[row] + k, count);
    UNROLL for (int i = 0; i < kWide; ++i) {
      const Vec x = load(right[i] + k, count);
      UNROLL for (int row = 0; row < Height; ++row) sums[row][i] += left[row] * x;
    }
  });
  UNROLL for (int row = 0; row < Height; ++row) {
    const Four totals = totals_of(sums[row]);
    for (Index i = 0; i < width; ++i) result.write(row, i, totals[i]);
  }
}

// Adds `Depth` rows of `b`, weighted by each row of `a`, to the rows of the result.
template <int Depth>
void add_rows(Input a, Input b, Index rows, Index columns, const Result result) {
  for (Index row = 0; row < rows; ++row) {
    Vec weights[Depth];
    UNROLL for (int k = 0; k < Depth; ++k) weights[k] = splat(a[row][k]);
    for_vectors(columns, [&](Index column, auto count) INLINED {
      Vec sum = {};
      UNROLL for (int k = 0; k < Depth; ++k) sum += weights[k] * load(b[k] + column, count);
      result.write(row, column, sum, count);
    });
  }
}

}  // namespace

// `a @ b.T`
KERNEL(dot_products) {
  constexpr Index kBand = 8 * kHigh;  // rows of `a`
  const Product p(call);
  const Index down = ceil_div(p.rows, kBand), across = ceil_div(p.columns, kWide);
  const Index cost = p.depth * (kWide + std::min(p.rows, kBand));
  parallel_ranges(p.batch * down * across, cost, [&](Index first, Index last) {
    for (Index task = first; task < last; ++task) {
      const Index matrix = task / (down * across), top = task / across % down * kBand, left = task % across * kWide;
      const Index bottom = std::min(p.rows, top + kBand), width = std::min<Index>(kWide, p.columns - left);
      for (Index row = top; row < bottom; row += kHigh) {
        with_constant<kHigh>(std::min<Index>(kHigh, bottom - row), [&](auto height) {
          const Result result = p.result(matrix).from(row, left);
          dot_tile<height>(p.a(matrix).from(row, 0), p.b(matrix).from(left, 0), p.depth, width, result);
        });
      }
    }
  });
}

// `a @ b`
KERNEL(weighted_rows) {
  constexpr Index kStep = 8, kLeastWidth = 64, kMostWidth = 1024;
  const Product p(call);
  const Index share = round_up(ceil_div(p.columns, ceil_div(threads(), p.batch)), kLeastWidth);
  const Index width = std::min(share, kMostWidth), across = ceil_div(p.columns, width);
  parallel_ranges(p.batch * across, p.depth * std::min(width, p.columns), [&](Index first, Index last) {
    for (Index task = first; task < last; ++task) {
      const Index matrix = task / across, left = task % across * width, columns = std::min(width, p.columns - left);
      for (Index k = 0, step; k < p.depth; k += step) {
        step = p.depth - k < kStep ? 1 : kStep;
        const Result result = p.result(matrix).from(0, left).part(k == 0);
        const auto add = step == 1 ? add_rows<1> : add_rows<kStep>;
        add(p.a(matrix).from(0, k), p.b(matrix).from(k, left), p.rows, columns, result);
      }
    }
  });
}

}  // namespace c2jax::products
