// Groups of 4 or 8 channels in and out, as in a ResNeXt. Their products are too small for a tile, so a vector holds
// whole groups. Sum `r` takes the input in lane `i` to the output in lane `i ^ r`, and lanes are swapped only at the
// end.
#include "layer.h"
#include "pool.h"
#include "scratch.h"
#include "swap.h"

namespace c2jax {
namespace {

// From panels to [vector][tap][r][lane].
template <int Size>
void arrange(const Layer& layer, float* weights) {
  const Index taps = layer.taps();
  parallel_ranges(layer.groups, taps * Size * kPanel, [&](Index begin, Index end) {
    for (Index group = begin; group < end; ++group) {
      const float* from = layer.filter + group * taps * Size * kPanel;
      float* to = weights + group * Size / kLanes * taps * Size * kLanes + group * Size % kLanes;
      for (Index tap = 0; tap < taps; ++tap, from += Size * kPanel) {
        UNROLL for (int r = 0; r < Size; ++r, to += kLanes) {
          UNROLL for (int i = 0; i < Size; ++i) to[i] = from[i * kPanel + (i ^ r)];
        }
      }
    }
  });
}

template <int Size>
INLINE Vec combine(const Vec* sums) {
  if constexpr (Size == 1) {
    return *sums;
  } else {
    return combine<Size / 2>(sums) + swap_lanes<Size / 2>(combine<Size / 2>(sums + Size / 2));
  }
}

// The pixels under some windows of one row, as [tap][window].
void locate(const Layer& layer, Index row, Range columns, Index pitch, const float* zeros, const float** table) {
  const Images& in = layer.in;
  const auto [depth, height, width] = layer.out.size;
  const Index front = layer.origin(0, row / height % depth), top = layer.origin(1, row % height);
  for (Index z = front; z < front + layer.extent(0); z += layer.dilation[0]) {
    for (Index y = top; y < top + layer.extent(1); y += layer.dilation[1]) {
      const Index start = in.index(row / height / depth, z, y, 0), step = in.step[2], stride = layer.stride[2];
      const std::size_t size = in.has(0, z) && in.has(1, y) ? in.size[2] : 0;
      for (Index tap = 0; tap < layer.extent(2); tap += layer.dilation[2]) {
        for (Index i = 0, x = layer.origin(2, columns.begin) + tap; i < pitch; ++i, x += stride) {
          *table++ = std::size_t(x) < size ? in.data + (start + x * step) : zeros;
        }
      }
    }
  }
}

template <int Size>
void run(const Layer& layer) {
  constexpr int kPixels = Size == 8 ? kRegisters / 10 : 3;
  const Images& out = layer.out;
  const Index taps = layer.taps(), channels = out.channels, width = out.size[2];
  const Index parts = ceil_div(width, std::clamp<Index>(4096 / taps, 1, 64));
  const Scratch weights(taps * Size * channels);
  const std::vector<float> zeros(channels);
  arrange<Size>(layer, weights.data());
  parallel_ranges(out.rows() * parts, width / parts * taps * channels, [&](Index begin, Index end) {
    const Index pitch = round_up(ceil_div(width, parts), kPixels);
    const Scratch<const float*> table(taps * pitch);
    for (Index item = begin; item < end; ++item) {
      const Index row = item / parts, plane = row / out.size[1], step = out.step[2];
      const Range columns = Range{0, width}.part(item % parts, parts);
      float* first = out.data + out.index(plane / out.size[0], plane % out.size[0], row % out.size[1], columns.begin);
      locate(layer, row, columns, pitch, zeros.data(), table.data());
      for (Index channel = 0; channel < channels; channel += kLanes) {
        for (Index i = 0; i < columns.size(); i += kPixels) {
          Tile<kPixels, Size> sums = {};
          const float* w = &weights[channel * taps * Size];
          const float* const* pixels = &table[i];
          for (Index tap = 0; tap < taps; ++tap, pixels += pitch, w += Size * kLanes) {
            Vec x[kPixels];
            UNROLL for (int p = 0; p < kPixels; ++p) x[p] = load(pixels[p] + channel);
            UNROLL for (int r = 0; r < Size; ++r) {
              const Vec weight = load(w + r * kLanes);
              UNROLL for (int p = 0; p < kPixels; ++p) sums.sums[p][r] += x[p] * weight;
            }
          }
          Tile<kPixels, 1> tile;
          tile.each([&](Vec& y, int p, int) INLINED { y = combine<Size>(sums.sums[p]); });
          layer.finish(tile, columns.size() - i, row * width + columns.begin + i, channel, kLanes,
                       [&](Index p) { return first + std::min(i + p, columns.size() - 1) * step; });
        }
      }
    }
  });
}

}  // namespace

void run_small_groups(const Layer& layer) {
  if (layer.inputs() == 4) return run<4>(layer);
  if constexpr (kLanes >= 8) return run<std::min(8, kLanes)>(layer);
  run_direct(layer);
}

}  // namespace c2jax
