// A filter's gradient by its definition, one box of output pixels at a time.
#include "boxes.h"

namespace c2jax::filter_gradient {
namespace {

Axis axis_of(const Call& call, int i) {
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

// One vector of channels, for a few taps.
template <int Taps>
void add_depthwise(const float* x, const float* dy, std::span<const int> windows, const int* taps, Vec* totals) {
  const float* under[Taps];
  Vec sums[Taps];
  UNROLL for (int i = 0; i < Taps; ++i) under[i] = x + taps[i], sums[i] = Vec{};
  for (const Index window : windows) {
    const Vec weight = load(dy);
    UNROLL for (int i = 0; i < Taps; ++i) sums[i] += load(under[i] + window) * weight;
    dy += kLanes;
  }
  UNROLL for (int i = 0; i < Taps; ++i) totals[i] = sums[i];
}

}  // namespace

void direct(const Call& call) {
  const Index groups = call.integer("groups"), channels = call.input("x").shape[4], depth = channels / groups;
  const Strips inputs{channels, depth, ceil_div(depth, ceil_div(depth, kLine))};
  const Strips outputs = panels_of(call.input("dy"), groups);
  // Neighbouring taps lie next to each other in a strip, and fill tiles better together: a stem has only 3 channels.
  const Axis width = axis_of(call, 3);
  const Index run = width.gap() == 1 ? width.kernel : 1;
  for_boxes(call, inputs, outputs, groups > 1 ? 128 : 256,
            [&](const Task& task, const Packed& x, const Packed& dy, bool is_first) {
              std::vector<Index> rows(run * inputs.pitch);
              for (Index i = 0; i < task.inputs.size(); ++i) {
                const Index first = (task.inputs.begin + i) * inputs.pitch;
                for (Index tap = 0, row = 0; tap < run; ++tap) {
                  for (Index c = first; c < first + inputs.pitch; ++c) {
                    rows[row++] = c < depth ? (tap * depth + c) * outputs.channels : -1;
                  }
                }
                for (Index g = 0; g < task.groups.size(); ++g) {
                  const Range columns = outputs.span(task.groups.begin + g, task.outputs);
                  const Products products{x.windows(), outputs.pitch, dy.strip_size(), columns.size(), is_first};
                  for (size_t tap = 0; tap < x.taps().size(); tap += run) {
                    products.add(x.strip(g * task.inputs.size() + i) + x.taps()[tap], dy.strip(g * task.outputs.size()),
                                 rows, task.dw + tap * depth * outputs.channels + columns.begin);
                  }
                }
              }
            });
}

KERNEL(filter_gradient) { direct(call); }

KERNEL(depthwise_filter_gradient) {
  constexpr int kTaps = 9;
  const Index channels = call.input("x").shape[4];
  const Strips vectors{channels, kLanes, kLanes};
  for_boxes(call, vectors, vectors, 128, [&](const Task& task, const Packed& x, const Packed& dy, bool is_first) {
    const Index passes = ceil_div(x.taps().size(), kTaps);
    for (Index i = 0; i < task.groups.size(); ++i) {
      const Index channel = (task.groups.begin + i) * kLanes, count = channels - channel;
      for (Index pass = 0; pass < passes; ++pass) {
        const Range taps = Range{0, Index(x.taps().size())}.part(pass, passes);
        Vec sums[kTaps];
        with_constant<kTaps>(taps.size(), [&](auto n) {
          add_depthwise<n>(x.strip(i), dy.strip(i), x.windows(), &x.taps()[taps.begin], sums);
        });
        for (Index tap = 0; tap < taps.size(); ++tap) {
          float* to = task.dw + (taps.begin + tap) * channels + channel;
          store(to, is_first ? sums[tap] : sums[tap] + load(to, count), count);
        }
      }
    }
  });
}

}  // namespace c2jax::filter_gradient
