// The pieces of a matrix product, for the kernels that hold one.
#pragma once

#include "tile.h"

namespace c2jax::products {

constexpr Index kDepth = 256;  // of a block. A tile's rows then stay in the first cache, and its panels in the second

// Part of a row-major array. With a stride of 0, all rows are the same.
template <class T>
struct Rows {
  T* data = nullptr;
  Index stride = 0;

  T* operator[](Index row) const { return data + row * stride; }
  Rows from(Index row, Index column) const { return {data ? (*this)[row] + column : nullptr, stride}; }
  operator Rows<const float>() const { return {data, stride}; }
};

using Input = Rows<const float>;
using Output = Rows<float>;

// Where a product goes: `y = product + addend`. The addend may be absent, or be `y` itself.
struct Result {
  Output y;
  Input addend;

  Result from(Index row, Index column) const { return {y.from(row, column), addend.from(row, column)}; }

  // For a part of the depth. Each part after the first adds to `y`.
  Result part(bool first) const { return {y, first ? addend : Input(y)}; }

  INLINE void write(Index row, Index column, Vec sum, Index count) const {
    store(y[row] + column, addend.data ? sum + load(addend[row] + column, count) : sum, count);
  }

  INLINE void write(Index row, Index column, float sum) const {
    y[row][column] = addend.data ? sum + addend[row][column] : sum;
  }
};

// Writes `b[:depth, :columns]` as panels. If it is `transposed`, its rows are the panels' columns.
void pack(Input b, bool transposed, Index depth, Index columns, float* panels);

// `a[:rows, :depth]` times what `pack` wrote, on the calling thread.
void multiply(Input a, const float* panels, Index rows, Index depth, Index columns, Result result);

// A result, divided into blocks for the threads. Their columns are whole panels.
struct Grid {
  Index rows, columns, down, across;

  // `cost` is the multiplications for one element, and `batch` the number of such results.
  Grid(Index rows, Index columns, Index cost, Index batch = 1);

  struct Block {
    Index top, rows, left, columns;
  };

  Index size() const { return down * across; }
  Block operator[](Index block) const;
};

// The operands of a kernel: `a @ b + addend` for each matrix of a batch.
struct Product {
  Index rows, columns, batch, depth;
  bool trans_a, trans_b;

  explicit Product(const Call& call)
      : rows(call.outputs[0].shape.rbegin()[1]),
        columns(call.outputs[0].shape.back()),
        batch(call.outputs[0].size() / (rows * columns)),
        depth(call.input("a").size() / (batch * rows)),
        trans_a(call.integer("trans_a")),
        trans_b(call.integer("trans_b")),
        a_{call.input("a").as(), trans_a ? rows : depth},
        b_{call.input("b").as(), trans_b ? depth : columns},
        result_{{call.outputs[0].as(), columns}, {call.input("bias").as(), 0}} {}

  Input a(Index i) const { return a_.from(0, i * rows * depth); }
  Input b(Index i) const { return b_.from(0, i * depth * columns); }
  Result result(Index i) const { return result_.from(i * rows, 0); }

 private:
  Input a_, b_;
  Result result_;
};

}  // namespace c2jax::products
