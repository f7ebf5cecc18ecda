// Windows whose vectors run along the channels: pooling, and convolution that is depthwise or has very narrow groups.
#include <bit>
#include <cfloat>

#include "layer.h"
#include "pool.h"
#include "scratch.h"

namespace c2jax {
namespace {

struct Weighted {
  static INLINE Vec add(Vec sum, Vec x, Vec weight) { return sum + x * weight; }
};

// A vector holds several whole groups, which have no more inputs than outputs.
struct Grouped : Weighted {};

struct Sum {
  static INLINE Vec add(Vec sum, Vec x, Vec) { return sum + x; }
};

struct Max {
  static INLINE Vec add(Vec top, Vec x, Vec) { return Vec(IntVec(at_least(top, x)) | (x != x)); }  // all ones is a NaN
};

constexpr int kStrip = 7;
constexpr Index kSummed = 256;  // terms of a mean in one partial sum. A single sum over a large image would drift

// Some adjacent outputs in a row, and the pixels that they read.
struct Strip {
  Index z, y, x, count, pixel, segments;
  const float* const* sources;  // [segment][input]
  Index shift;                  // floats by which the strip has moved on since its sources were located
  int inputs, log_outputs;      // of a group
  float* destinations[kStrip];
};

float divisor(const Layer& layer, const Strip& strip, Index i) {
  const auto inside = [&](int axis, Index position) {
    const Index origin = layer.origin(axis, position);
    return std::min(origin + layer.kernel[axis], layer.in.size[axis]) - std::max<Index>(origin, 0);
  };
  if (layer.method == Method::kMeanWithPadding) return layer.taps();
  return inside(0, strip.z) * inside(1, strip.y) * inside(2, strip.x + i);
}

// With `Taps` above 1, a segment is a whole row of the window, and each input is loaded once for all the windows that
// cover it. Otherwise a segment is one tap, which suits any stride and dilation.
template <class Reduce, int Outputs, int Taps = 1, int Stride = 1>
struct Slider {
  static constexpr int kInputs = (Outputs - 1) * Stride + Taps;

  static INLINE void add_segment(Tile<Outputs, 1>& tile, const auto& weight, const auto& input) {
    Vec weights[Taps];
    UNROLL for (int tap = 0; tap < Taps; ++tap) weights[tap] = weight(tap);
    UNROLL for (int i = 0; i < kInputs; ++i) {
      const Vec x = input(i);
      UNROLL for (int tap = 0; tap < Taps; ++tap) {
        if (i < tap || (i - tap) % Stride || (i - tap) / Stride >= Outputs) continue;
        Vec& sum = tile.sums[(i - tap) / Stride][0];
        sum = Reduce::add(sum, x, weights[tap]);
      }
    }
  }

  template <class Count>
  static INLINE void reduce(const Layer& layer, const Strip& strip, Index channel, Count count) {
    Tile<Outputs, 1> tile, totals = {};
    tile.each([](Vec& y, int, int) INLINED { y = splat(std::is_same_v<Reduce, Max> ? -INFINITY : -0.f); });
    const float* const* sources = strip.sources;
    const Index step = layer.out.channels, from = strip.shift;
    for (Index segment = 0; segment < strip.segments; ++segment, sources += kInputs) {
      if constexpr (std::is_same_v<Reduce, Grouped>) {
        const int inputs = strip.inputs, shift = strip.log_outputs;
        const Index first = (channel >> shift) * inputs, width = (count >> shift) * inputs;
        for (int input = 0; input < inputs; ++input) {
          const IntVec lanes = (lane_numbers() >> shift) * inputs + input;
          add_segment(
              tile,
              [&](int tap) {
                return load(layer.filter + ((segment * Taps + tap) * inputs + input) * step + channel, count);
              },
              [&](int i) INLINED { return permute(load(sources[i] + from + first, width), lanes); });
        }
      } else {
        const auto weight = [&](int tap) INLINED {
          return std::is_same_v<Reduce, Weighted> ? load(layer.filter + (segment * Taps + tap) * step + channel, count)
                                                  : Vec{};
        };
        add_segment(tile, weight, [&](int i) INLINED { return load(sources[i] + (from + channel), count); });
      }
      if (std::is_same_v<Reduce, Sum> && segment % kSummed == kSummed - 1) {
        totals.each([&](Vec& total, int i, int) INLINED { total += std::exchange(tile.sums[i][0], Vec{}); });
      }
    }
    if constexpr (std::is_same_v<Reduce, Sum>) {
      tile.each([&](Vec& y, int i, int) INLINED { y = (y + totals.sums[i][0]) / divisor(layer, strip, i); });
    }
    layer.finish(tile, strip.count, strip.pixel, channel, count, [&](Index i) { return strip.destinations[i]; });
  }

  static void locate(const Layer& layer, Index image, const Strip& strip, const float* padding, const float** table) {
    const Images& in = layer.in;
    const Index left = layer.origin(2, strip.x), gap = Taps > 1 ? 1 : layer.stride[2], step = gap * in.step[2];
    for (Index i = 0, z = layer.origin(0, strip.z); i < layer.kernel[0]; ++i, z += layer.dilation[0]) {
      for (Index j = 0, y = layer.origin(1, strip.y); j < layer.kernel[1]; ++j, y += layer.dilation[1]) {
        const Index width = in.has(0, z) && in.has(1, y) ? in.size[2] : 0;
        for (Index k = 0, x = left; k < layer.kernel[2]; k += Taps, x += layer.dilation[2]) {
          const float* source = in.data + in.index(image, z, y, x);
          UNROLL for (int n = 0; n < kInputs; ++n) table[n] = source + n * step;
          for (Index n = 0; n < kInputs && x + n * gap < 0; ++n) table[n] = padding;
          for (Index n = kInputs - 1; n >= 0 && x + n * gap >= width; --n) table[n] = padding;
          table += kInputs;
        }
      }
    }
  }

  static void run(const Layer& layer, Range rows, Range channels) {
    const auto [depth, height, width] = layer.out.size;
    const int inputs = layer.inputs(), log_outputs = std::countr_zero(std::size_t(layer.outputs()));
    const Index inside_end = layer.inside_end(2);
    Scratch<const float*> table(layer.taps() / Taps * kInputs);
    Scratch padding(round_up(channels.end, kLanes));
    for (Index i = 0; i < channels.end; i += kLanes) {
      store(&padding[i], splat(std::is_same_v<Reduce, Max> ? -FLT_MAX : 0));
    }
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index image = row / height / depth;
      Strip strip = {.z = row / height % depth,
                     .y = row % height,
                     .segments = layer.taps() / Taps,
                     .sources = table.data(),
                     .inputs = inputs,
                     .log_outputs = log_outputs};
      const bool row_inside = layer.is_inside(0, strip.z) && layer.is_inside(1, strip.y);
      for (bool was_inside = false; strip.x < width; strip.x += Outputs) {
        strip.count = std::min<Index>(Outputs, width - strip.x);
        strip.pixel = row * width + strip.x;
        float* first = layer.out.data + layer.out.index(image, strip.z, strip.y, strip.x);
        UNROLL for (Index i = 0; i < Outputs; ++i) strip.destinations[i] =
            first + std::min(i, strip.count - 1) * layer.out.step[2];
        const bool inside = row_inside && layer.origin(2, strip.x) >= 0 && strip.x + Outputs <= inside_end;
        if (std::exchange(was_inside, inside) && inside) {
          strip.shift += Outputs * layer.stride[2] * layer.in.step[2];
        } else {
          strip.shift = 0;
          locate(layer, image, strip, padding.data(), table.data());
        }
        reduce_channels(layer, strip, channels);
      }
    }
  }

  __attribute__((noinline)) static void reduce_channels(const Layer& layer, const Strip& strip, Range channels) {
    for_vectors(channels.size(), [&](Index i, auto count) INLINED { reduce(layer, strip, channels.begin + i, count); });
  }
};

template <class Reduce>
auto slider(const Layer& layer) {
  const auto is = [&](Index taps, Index stride) {
    return layer.kernel[2] == taps && layer.stride[2] == stride && layer.dilation[2] == 1;
  };
  if (layer.out.size[2] < 3) return Slider<Reduce, 1>::run;
  if (is(3, 1)) return Slider<Reduce, kStrip, 3, 1>::run;
  if constexpr (std::is_same_v<Reduce, Weighted> || std::is_same_v<Reduce, Max>) {
    if (is(3, 2)) return Slider<Reduce, kStrip, 3, 2>::run;
  }
  if constexpr (std::is_same_v<Reduce, Weighted>) {
    if (is(5, 1)) return Slider<Reduce, kStrip, 5, 1>::run;
    if (is(5, 2)) return Slider<Reduce, kStrip, 5, 2>::run;
    if (is(7, 1)) return Slider<Reduce, kStrip, 7, 1>::run;
  }
  return Slider<Reduce, kStrip>::run;
}

}  // namespace

void slide_rows(const Layer& layer, Range rows, Range channels) {
  const auto run = layer.method == Method::kMax         ? slider<Max>(layer)
                   : layer.method != Method::kDepthwise ? slider<Sum>(layer)
                   : layer.groups == layer.out.channels ? slider<Weighted>(layer)
                                                        : slider<Grouped>(layer);
  run(layer, rows, channels);
}

void run_sliding(const Layer& layer) {
  const Index rows = layer.out.rows(), channels = layer.out.channels;
  const Index cost = layer.out.size[2] * layer.taps();  // of one channel in one row
  if (rows >= 2 * threads()) {
    return parallel_ranges(rows, cost * channels,
                           [&](Index begin, Index end) { slide_rows(layer, {begin, end}, {0, channels}); });
  }
  parallel_ranges(ceil_div(channels, kLine), rows * cost * kLine, [&](Index begin, Index end) {
    slide_rows(layer, {0, rows}, {begin * kLine, std::min(channels, end * kLine)});
  });
}

}  // namespace c2jax
