// Windows that keep channels apart: depthwise convolution and pooling.
#include <cfloat>

#include "layer.h"
#include "pool.h"

namespace c2jax {
namespace {

struct Weighted {
  static constexpr float kStart = -0.f, kPadding = 0;
  static INLINE Vec add(Vec sum, Vec x, Vec weight) { return sum + x * weight; }
};

struct Sum {
  static constexpr float kStart = -0.f, kPadding = 0;
  static INLINE Vec add(Vec sum, Vec x, Vec) { return sum + x; }
};

struct Max {
  static constexpr float kStart = -INFINITY, kPadding = -FLT_MAX;
  static INLINE Vec add(Vec top, Vec x, Vec) { return Vec(IntVec(at_least(top, x)) | (x != x)); }  // all ones is a NaN
};

// Some adjacent outputs in a row.
struct Strip {
  Index image, z, y, x, count, pixel;
};

Index taps_inside(const Layer& layer, int axis, Index position) {
  const Index origin = layer.origin(axis, position);
  return std::min(origin + layer.kernel[axis], layer.in.size[axis]) - std::max<Index>(origin, 0);
}

float divisor(const Layer& layer, const Strip& strip, Index i) {
  if (layer.method == Method::kMeanWithPadding) return layer.taps();
  return taps_inside(layer, 0, strip.z) * taps_inside(layer, 1, strip.y) * taps_inside(layer, 2, strip.x + i);
}

// With `Taps` above 1, that is the window's width, and each input is loaded once for all the windows that cover it.
// Otherwise the taps go one by one, at any stride and dilation.
template <class Reduce, int Outputs, int Taps, int Stride, bool Masked>
__attribute__((noinline)) void slide(const Layer& layer, const Strip& strip, Range channels) {
  constexpr int kInputs = (Outputs - 1) * Stride + Taps;
  const Images& in = layer.in;
  const Point origin = {layer.origin(0, strip.z), layer.origin(1, strip.y), layer.origin(2, strip.x)};
  const Index gap = Taps > 1 ? 1 : layer.stride[2], step = gap * in.step[2], width = Masked ? channels.size() : kLanes;
  const auto columns_inside = [&](Index x) {
    unsigned mask = 0;
    UNROLL for (int i = 0; i < kInputs; ++i) mask |= unsigned(in.has(2, origin[2] + x + i * gap)) << i;
    return mask;
  };
  const unsigned first_columns = columns_inside(0);
  const Index corner = in.index(strip.image, origin[0], origin[1], origin[2]), out_step = layer.out.step[2];
  float* destination = layer.out.data + layer.out.index(strip.image, strip.z, strip.y, strip.x);
  for (Index channel = channels.begin; channel < channels.end; channel += kLanes) {
    Tile<Outputs, 1> tile;
    tile.each([](Vec& y, int, int) INLINED { y = splat(Reduce::kStart); });
    Index weight = channel;
    for (Index z = 0; z < layer.extent(0); z += layer.dilation[0]) {
      for (Index y = 0; y < layer.extent(1); y += layer.dilation[1]) {
        const bool row_inside = in.has(0, origin[0] + z) & in.has(1, origin[1] + y);
        for (Index x = 0; x < (Taps > 1 ? 1 : layer.extent(2)); x += Taps > 1 ? 1 : layer.dilation[2]) {
          const unsigned inside = !row_inside ? 0 : x ? columns_inside(x) : first_columns;
          Vec weights[Taps] = {};
          if constexpr (std::is_same_v<Reduce, Weighted>) {
            UNROLL for (Vec& w : weights) w = load(layer.filter + std::exchange(weight, weight + in.channels), width);
          }
          const float* source = in.data + (corner + z * in.step[0] + y * in.step[1] + x * in.step[2] + channel);
          _Pragma("GCC unroll 32") for (int i = 0; i < kInputs; ++i, source += step) {
            const Vec input = __builtin_expect(inside >> i & 1, 1) ? load(source, width) : splat(Reduce::kPadding);
            UNROLL for (int tap = 0; tap < Taps; ++tap) {
              if (i < tap || (i - tap) % Stride || (i - tap) / Stride >= Outputs) continue;
              Vec& sum = tile.sums[(i - tap) / Stride][0];
              sum = Reduce::add(sum, input, weights[tap]);
            }
          }
        }
      }
    }
    if constexpr (std::is_same_v<Reduce, Sum>) {
      tile.each([&](Vec& y, int i, int) INLINED { y /= divisor(layer, strip, i); });
    }
    layer.finish(tile, strip.count, strip.pixel, channel, width, [&](Index i) { return destination + i * out_step; });
  }
}

struct Slider {
  int outputs;
  void (*whole)(const Layer&, const Strip&, Range);
  void (*masked)(const Layer&, const Strip&, Range);
};

template <class Reduce>
Slider slider(const Layer& layer) {
  constexpr int kStrip = 7;
  if (layer.out.size[2] < 3) return {1, slide<Reduce, 1, 1, 1, false>, slide<Reduce, 1, 1, 1, true>};
  Slider found = {kStrip, slide<Reduce, kStrip, 1, 1, false>, slide<Reduce, kStrip, 1, 1, true>};
  const auto is = [&](Index taps, Index stride) {
    return layer.kernel[2] == taps && layer.stride[2] == stride && layer.dilation[2] == 1;
  };
  if (is(3, 1)) found.whole = slide<Reduce, kStrip, 3, 1, false>;
  if (is(3, 2)) found.whole = slide<Reduce, kStrip, 3, 2, false>;
  if constexpr (std::is_same_v<Reduce, Weighted>) {
    if (is(5, 1)) found.whole = slide<Reduce, kStrip, 5, 1, false>;
  } else {
    if (is(2, 2)) found.whole = slide<Reduce, kStrip, 2, 2, false>;
  }
  return found;
}

}  // namespace

void slide_rows(const Layer& layer, Range rows, Range channels) {
  const Slider slide = layer.method == Method::kDepthwise ? slider<Weighted>(layer)
                       : layer.method == Method::kMax     ? slider<Max>(layer)
                                                          : slider<Sum>(layer);
  const auto [depth, height, width] = layer.out.size;
  const Index whole = channels.end - channels.size() % kLanes;
  for (Index row = rows.begin; row < rows.end; ++row) {
    Strip strip = {row / height / depth, row / height % depth, row % height, 0, 0, 0};
    for (; strip.x < width; strip.x += slide.outputs) {
      strip.count = std::min<Index>(slide.outputs, width - strip.x);
      strip.pixel = row * width + strip.x;
      slide.whole(layer, strip, {channels.begin, whole});
      if (whole < channels.end) slide.masked(layer, strip, {whole, channels.end});
    }
  }
}

void run_sliding(const Layer& layer) {
  constexpr Index kLine = 16;  // floats in a cache line
  const Index rows = layer.out.rows(), channels = layer.out.channels;
  const Range lines = {0, ceil_div(channels, kLine)};
  const Index parts = std::min(lines.end, ceil_div(2 * threads(), rows));
  parallel_ranges(rows * parts, layer.out.size[2] * layer.taps() * channels / parts, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const Range own = lines.part(i % parts, parts);
      slide_rows(layer, {i / parts, i / parts + 1}, {own.begin * kLine, std::min(channels, own.end * kLine)});
    }
  });
}

}  // namespace c2jax
