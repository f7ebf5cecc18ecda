// Boxes of output pixels, and their operands as packed. The input is packed with its padding, so the inner loops know
// nothing of borders, strides or the number of axes.
#pragma once

#include <array>

#include "products.h"
#include "scratch.h"

namespace c2jax::filter_gradient {

using Point = std::array<Index, 4>;  // the batch is an axis too, with a kernel of 1

struct Axis {
  Index output, box, kernel = 1, stride = 1, dilation = 1, pad = 0;

  // Where windows lie far apart, or their taps do, it takes less room to pack each window by itself.
  bool unrolled() const { return box * kernel < (box - 1) * stride + (kernel - 1) * dilation + 1; }
  Index step() const { return unrolled() ? kernel : stride; }  // from window to window, once packed
  Index gap() const { return unrolled() ? 1 : dilation; }      // from tap to tap
  Index packed(Index windows) const { return (windows - 1) * step() + (kernel - 1) * gap() + 1; }

  // The coordinate of what is packed at `i`, if the box starts at the output `first`.
  Index source(Index first, Index i) const {
    return first * stride - pad + (unrolled() ? i / kernel * stride + i % kernel * dilation : i);
  }
};

using Axes = std::array<Axis, 4>;

// Some strips of an image, under the windows of one box.
class Packed {
 public:
  Packed(const Tensor& image, const Axes& axes, std::vector<Range> strips, Index pitch);

  // Lanes beyond a strip's channels hold anything.
  void fill(const Point& first, const Point& size);

  Index strip_size() const { return strip_size_; }
  float* strip(Index i) const { return &data_[i * strip_size_]; }

  // A window's tap lies `windows()[i] + taps()[j]` floats into a strip.
  std::span<const int> windows() const { return windows_; }
  std::span<const int> taps() const { return taps_; }

 private:
  struct Run {  // of evenly spaced columns, or of padding
    Index first, count, step;
    bool is_padding;
  };

  void find_runs(Index first, Index size);
  void copy(const float* from, Index step, Index count, float* to) const;
  void clear(Index count, float* to) const;

  Tensor image_;
  Axes axes_;
  std::vector<Range> strips_;
  Index pitch_, strip_size_;
  Scratch<> data_;
  Point size_ = {};
  std::vector<int> windows_, taps_;
  std::vector<Run> runs_;
};

inline Axis axis_of(const Call& call, int i) {
  return {call.input("dy").shape[i],  call.integer("box", i),       call.integer("size", i),
          call.integer("strides", i), call.integer("dilations", i), call.integer("pads", i)};
}

// Calls `body(task, x, dy, is_first)` on each box of each task.
template <class Body>
void for_boxes(const Call& call, const Strips& inputs, const Strips& outputs, Index widest, const Body& body) {
  Axes windows, pixels;
  Range boxes{0, 1};
  for (int i = 0; i < 4; ++i) {
    windows[i] = axis_of(call, i), pixels[i] = {windows[i].output, windows[i].box};
    boxes.end *= ceil_div(pixels[i].output, pixels[i].box);
  }
  const Index slices = call.integer("slices");
  sum_slices(call.outputs[0], slices, inputs, outputs, widest, [&](const Task& task) {
    Packed x(call.input("x"), windows, inputs.list(task.groups, task.inputs), inputs.pitch);
    Packed dy(call.input("dy"), pixels, outputs.list(task.groups, task.outputs), outputs.pitch);
    const Range slice = boxes.part(task.slice, slices);
    for (Index box = slice.begin; box < slice.end; ++box) {
      Point first, size;
      for (Index i = 3, rest = box; i >= 0; --i) {
        const Index count = ceil_div(pixels[i].output, pixels[i].box);
        first[i] = rest % count * pixels[i].box, rest /= count;
        size[i] = std::min(pixels[i].box, pixels[i].output - first[i]);
      }
      x.fill(first, size);
      dy.fill(first, size);
      body(task, x, dy, box == slice.begin);
    }
  });
}

}  // namespace c2jax::filter_gradient
