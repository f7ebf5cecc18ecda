// The inner loop of every matrix product: a few rows times a panel of columns, summed in registers.
#pragma once

#include "vec.h"

namespace c2jax {

constexpr int kPanel = 2 * kLanes;                // columns. A panel is laid out as [depth][kPanel], padded with zeros
constexpr int kRows = kRegisters == 32 ? 12 : 6;  // the most that leave registers for the operands

// Each lane of `a` and of `b` holds two bfloat16, and both products are added. Only AVX-512 has an instruction for it.
constexpr bool kHasBfloat16 = kLanes == 16;

INLINE Vec add_pair_products(Vec sum, Vec a, Vec b) {
#ifdef __AVX512F__
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));  // the intrinsic would need a build of its own
  return sum;
#else
  return sum + Vec(Words(a) & 0xffff0000) * Vec(Words(b) & 0xffff0000) + Vec(Words(a) << 16) * Vec(Words(b) << 16);
#endif
}

// Each sum runs in order of depth, so a result does not depend on the size of the tile that it falls in.
template <int Rows, int Vectors = 2>
struct Tile {
  Vec sums[Rows][Vectors];

  // Calls `body(sum, row, column)` on each vector.
  template <class Body>
  INLINE void each(const Body& body) {
    UNROLL for (int row = 0; row < Rows; ++row) {
      UNROLL for (int v = 0; v < Vectors; ++v) body(sums[row][v], row, v * kLanes);
    }
  }

  // Adds the outer product of the column `left(row)` and one row of a panel, or of two that lie `apart`.
  template <bool Pairs = false, class Left>
  INLINE void add_outer(const Left& left, const float* right, Index apart = 0) {
    Vec columns[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) columns[v] = load(right + v / 2 * apart + v % 2 * kLanes);
    UNROLL for (int row = 0; row < Rows; ++row) {
      const Vec x = splat(left(row));
      UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[row][v] = Pairs ? add_pair_products(sums[row][v], x, columns[v]) : sums[row][v] + x * columns[v];
      }
    }
  }

  // Adds `rows[row][:depth] @ panel[:depth]`. Meanwhile it prefetches a quarter of a panel, from `ahead` on.
  INLINE void add_product(const float* const* rows, Index depth, const float* panel, const float* ahead) {
    const float* left[Rows];
    UNROLL for (int row = 0; row < Rows; ++row) left[row] = rows[row];
    // Unrolled, it is no faster: GCC then passes the sums from register to register, and spills some.
    for (Index k = 0; k < depth; ++k, panel += kPanel, ahead += kPanel / 4) {
      __builtin_prefetch(ahead, 0, 2);
      add_outer([&](int row) { return left[row][k]; }, panel);
    }
  }
};

}  // namespace c2jax
