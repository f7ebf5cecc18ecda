// A convolution or a pooling of channels-last images, with what is fused after it. Every image has three spatial axes.
#pragma once

#include <array>
#include <cmath>

#include "tile.h"

namespace c2jax {

using Point = std::array<Index, 3>;  // depth, height, width

enum class Method { kDirect, kWinograd, kDepthwise, kMax, kMean, kMeanWithPadding, kBfloat16, kSmallGroups };

// A strided view of a batch of images. The channels of a pixel are adjacent.
struct Images {
  float* data;
  Index offset, batch, channels, image_step;
  Point size, step;

  Index rows() const { return batch * size[0] * size[1]; }
  Index pixels() const { return rows() * size[2]; }

  Index index(Index image, Index z, Index y, Index x) const {
    return offset + image * image_step + z * step[0] + y * step[1] + x * step[2];
  }

  bool has(int axis, Index position) const { return std::size_t(position) < std::size_t(size[axis]); }
};

// clamp(leaky(sum * scale + bias + residual)), of which each part is optional.
struct Epilogue {
  const float *scale, *bias, *slope;  // by channel
  const float* residual;              // dense, with the shape of the output
  float low, high;

  template <int Rows, int Vectors>
  INLINE void apply(Tile<Rows, Vectors>& tile, Index rows, Index pixel, Index channels, Index channel,
                    Index count) const {
    const auto at = [&](const float* values, int column) INLINED { return load(values + channel + column, count); };
    if (scale) [[unlikely]]
      tile.each([&](Vec& y, int, int column) INLINED { y *= at(scale, column); });
    if (bias) [[likely]]
      tile.each([&](Vec& y, int, int column) INLINED { y += at(bias, column); });
    if (residual) [[unlikely]] {
      tile.each([&](Vec& y, int row, int column) INLINED {
        if (row < rows) y += at(residual + (pixel + row) * channels, column);
      });
    }
    if (slope) [[unlikely]]
      tile.each([&](Vec& y, int, int column) INLINED { y = y < 0 ? y * at(slope, column) : y; });
    tile.each([bound = splat(low)](Vec& y, int, int) INLINED { y = at_least(y, bound); });
    if (high < INFINITY) [[unlikely]]
      tile.each([bound = splat(high)](Vec& y, int, int) INLINED { y = at_most(y, bound); });
  }
};

struct Layer {
  Method method;
  Images in, out;
  Point kernel, stride, dilation, pad;
  Index groups;
  const float* filter;  // [group][panel][tap][input][kPanel], or [tap][input][output] if it is depthwise
  Epilogue epilogue;
  bool buffered = false;  // whether its output goes to a buffer that stays in the cache

  Index taps() const { return kernel[0] * kernel[1] * kernel[2]; }
  Index inputs() const { return in.channels / groups; }  // of one group, as are the outputs
  Index outputs() const { return out.channels / groups; }
  Index depth() const { return taps() * inputs(); }
  Index panels() const { return groups * ceil_div(outputs(), kPanel); }
  bool multiplies_panels() const {
    return method == Method::kDirect || method == Method::kWinograd || method == Method::kBfloat16 ||
           method == Method::kSmallGroups;
  }

  // Where the window of an output starts, and how far it reaches.
  Index origin(int axis, Index position) const { return position * stride[axis] - pad[axis]; }
  Index extent(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }

  bool is_inside(int axis, Index position) const {
    return origin(axis, position) >= 0 && origin(axis, position) + extent(axis) <= in.size[axis];
  }

  // Where the outputs end whose windows do not reach past the image.
  Index inside_end(int axis) const {
    const Index room = in.size[axis] + pad[axis] - extent(axis);
    return room < 0 ? 0 : std::min(out.size[axis], room / stride[axis] + 1);
  }

  // Stores the first `rows` rows and `width` columns of a tile. Its rows are consecutive pixels, from `pixel` on.
  // Any further rows must have the destination of the last, which overwrites them. That is cheaper than a test for
  // each.
  template <int Rows, int Vectors, class Destination>
  INLINE void finish(Tile<Rows, Vectors>& tile, Index rows, Index pixel, Index channel, Index width,
                     const Destination& destination) const {
    if (width >= Vectors * kLanes) [[likely]] {
      epilogue.apply(tile, rows, pixel, out.channels, channel, kLanes);
      UNROLL for (int row = Rows - 1; row >= 0; --row) {
        float* to = destination(row) + channel;
        UNROLL for (int v = 0; v < Vectors; ++v) store(to + v * kLanes, tile.sums[row][v]);
      }
      return;
    }
    Vec spilled[Rows * Vectors];
    tile.each([&](Vec& y, int row, int column) INLINED { spilled[row * Vectors + column / kLanes] = y; });
    float* destinations[Rows];
    UNROLL for (int row = 0; row < Rows; ++row) destinations[row] = destination(row);
    finish_narrow(spilled, Vectors, rows, pixel, channel, width, destinations);
  }

  void finish_narrow(const Vec* sums, Index vectors, Index rows, Index pixel, Index channel, Index width,
                     float* const* destinations) const;
};

// Each of these computes a part of a layer on the calling thread. Pixels and rows count through the whole batch.
void multiply_pixels(const Layer& layer, Range pixels, Range panels);
void slide_rows(const Layer& layer, Range rows, Range channels);

// And each of these computes all of it, on every thread.
void run_direct(const Layer& layer);
void run_bfloat16(const Layer& layer);
void run_sliding(const Layer& layer);
void run_small_groups(const Layer& layer);
void run_winograd(const Layer& layer);
void run_in_bands(std::span<const Layer> layers, Index band);

// A strided view of a filter.
struct FilterView {
  const float* data;
  Index group_step, output_step;
  Point tap_step;
  Index input_step;
};

Index packed_size(const Layer& layer);
void pack_filter(const Layer& layer, const FilterView& filter, float* packed);
void pair_rows(const Layer& layer, float* packed);  // rounds a packed filter to bfloat16, in place

}  // namespace c2jax
