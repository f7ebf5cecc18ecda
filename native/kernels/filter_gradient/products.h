// What the forms of a filter's gradient share: each is a sum, over pixels, of the outer products of `x` and `dy`.
//
// Images are [batch, depth, height, width, channels], and the gradient is [*kernel, inputs per group, outputs].
#pragma once

#include <functional>

#include "tile.h"

namespace c2jax::filter_gradient {

// An image's channels, with each group cut into strips. A strip is packed as [pixel][pitch].
struct Strips {
  Index channels, per_group, pitch;

  Index groups() const { return ceil_div(channels, per_group); }
  Index count() const { return ceil_div(per_group, pitch); }

  // The channels in some strips of a group.
  Range span(Index group, Range strips) const {
    const Index first = group * per_group;
    return {first + strips.begin * pitch, std::min({first + strips.end * pitch, first + per_group, channels})};
  }

  // The channels of each strip, group by group.
  std::vector<Range> list(Range groups, Range strips) const;
};

// `dy`'s strips are the panels of `Tile`, or half as wide if that holds a group.
inline Strips panels_of(const Tensor& dy, Index groups) {
  const Index channels = dy.shape.back();
  return {channels, channels / groups, channels / groups > kLanes ? kPanel : kLanes};
}

// One task: a block of the gradient, summed over one slice of the pixels. It must set all that block of `dw`.
struct Task {
  Index slice;
  Range groups, inputs, outputs;  // the last two count strips within a group
  float* dw;
};

// Runs the tasks, and adds up the slices in order. A block spans about `widest` channels of each image, or fewer.
void sum_slices(const Tensor& dw, Index slices, const Strips& inputs, const Strips& outputs, Index widest,
                const std::function<void(const Task&)>& body);

// to[rows[i] + j] += sum over p of left[pixels[p] + i] * right[p, j]
struct Products {
  std::span<const int> pixels;
  Index pitch, panel_size;  // `right` is cut into panels, which lie `panel_size` floats apart
  Index columns;
  bool overwrites;

  // It skips a negative row.
  void add(const float* left, const float* right, std::span<const Index> rows, float* to) const;
};

void direct(const Call& call);

}  // namespace c2jax::filter_gradient
