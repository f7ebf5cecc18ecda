// Convolution as a matrix product whose rows are read where they lie in the image, with no im2col copy.
#include "layer.h"
#include "pool.h"
#include "scratch.h"

namespace c2jax {
namespace {

constexpr Index kCachedFilter = 40000;  // floats that stay in the level 2 cache while pixels stream by

// An output pixel and its window.
struct Pixel {
  Index source;
  float* destination;
  Point origin;
  bool inside;  // whether the window misses the padding
};

void locate(const Layer& layer, Range range, Pixel* pixels) {
  const Images &in = layer.in, &out = layer.out;
  const auto fits = [&](int axis, Index origin) { return origin >= 0 && origin + layer.extent(axis) <= in.size[axis]; };
  const Index last_origin = in.size[2] - layer.extent(2), stride = layer.stride[2];
  Index row = range.begin / out.size[2], x = range.begin % out.size[2];
  Index y = row % out.size[1], z = row / out.size[1] % out.size[0], image = row / out.size[1] / out.size[0];
  for (Index left = range.size(); left > 0; x = 0) {
    Point origin = {layer.origin(0, z), layer.origin(1, y), layer.origin(2, x)};
    const bool row_fits = fits(0, origin[0]) && fits(1, origin[1]);
    const Index count = std::min(left, out.size[2] - x), source_step = stride * in.step[2], step = out.step[2];
    Index source = in.index(image, origin[0], origin[1], origin[2]);
    float* destination = out.data + out.index(image, z, y, x);
    for (Index i = 0; i < count; ++i, source += source_step, destination += step, origin[2] += stride) {
      *pixels++ = {source, destination, origin, row_fits && origin[2] >= 0 && origin[2] <= last_origin};
    }
    left -= count;
    if (++y < out.size[1]) continue;
    y = 0;
    if (++z == out.size[0]) z = 0, ++image;
  }
}

struct Panel {
  const float *weights, *input, *zeros;
  Index inputs, channel, width;
};

// `ahead` is a part of the next panel, which is fetched meanwhile.
template <int Rows, int Vectors>
__attribute__((noinline)) void multiply(const Layer& layer, const Panel& panel, const Pixel* pixels, Index first,
                                        const float* ahead) {
  const Images& in = layer.in;
  bool inside = true;
  UNROLL for (int row = 0; row < Rows; ++row) {
    inside &= pixels[row].inside;
    __builtin_prefetch(pixels[row].destination + panel.channel, 1);
    if (const float* residual = layer.epilogue.residual) {
      __builtin_prefetch(residual + (first + row) * layer.out.channels + panel.channel);
    }
  }
  // The taps along one row of the window may be a single run of floats, which matters if the channels are few.
  const Index merged = inside && layer.dilation[2] == 1 && panel.inputs == in.step[2] ? layer.kernel[2] : 1;
  const Index run = merged * panel.inputs;
  const float* weights = panel.weights;
  Tile<Rows, Vectors> tile = {};
  for (Index z = 0; z < layer.extent(0); z += layer.dilation[0]) {
    for (Index y = 0; y < layer.extent(1); y += layer.dilation[1]) {
      for (Index x = 0; x < layer.extent(2); x += merged * layer.dilation[2]) {
        const Index tap = z * in.step[0] + y * in.step[1] + x * in.step[2];
        const float* rows[Rows];
        UNROLL for (int row = 0; row < Rows; ++row) rows[row] = panel.input + (pixels[row].source + tap);
        if (!inside) {
          UNROLL for (int row = 0; row < Rows; ++row) {
            const Point& at = pixels[row].origin;
            rows[row] = in.has(0, at[0] + z) & in.has(1, at[1] + y) & in.has(2, at[2] + x) ? rows[row] : panel.zeros;
          }
        }
        tile.add_product(rows, run, weights, ahead);
        weights += run * kPanel;
        ahead += run * 4;
      }
    }
  }
  layer.finish(tile, Rows, first, panel.channel, panel.width, [&](Index row) { return pixels[row].destination; });
}

// How many pixels pass by a panel before the next. Their inputs should stay in the level 1 cache if the filter stays
// in level 2, and otherwise in level 2, so that the filter is read as seldom as can be.
Index block_size(const Layer& layer) {
  const Index fresh = layer.in.channels * std::min(layer.taps(), layer.stride[1] * layer.stride[2] + layer.taps() / 9);
  if (packed_size(layer) > kCachedFilter) return std::clamp<Index>(65536 / fresh / kRows, 4, 40) * kRows;
  return std::clamp<Index>(4096 / fresh / kRows, 2, 16) * kRows;
}

}  // namespace

void multiply_pixels(const Layer& layer, Range all, Range panels) {
  const Index inputs = layer.inputs(), outputs = layer.outputs(), per_group = ceil_div(outputs, kPanel);
  const Index depth = layer.depth(), blocks = ceil_div(all.size(), block_size(layer));
  const Range every_tile = {0, ceil_div(all.size(), kRows)};
  // Tiles are of about equal height, since one of a row or two would wait for its own sums.
  const Index height = all.size() / every_tile.end, taller = all.size() % every_tile.end;
  const auto first_of = [&](Index tile) { return all.begin + tile * height + std::min(tile, taller); };
  Scratch<Pixel> pixels(ceil_div(every_tile.end, blocks) * kRows);
  Scratch zeros(inputs);
  if (layer.taps() > 1 || layer.in.size != layer.out.size || layer.pad != Point{} || layer.stride != Point{1, 1, 1}) {
    std::fill_n(zeros.data(), inputs, 0);
  }
  for (Index block = 0; block < blocks; ++block) {
    const Range tiles = every_tile.part(block, blocks), range = {first_of(tiles.begin), first_of(tiles.end)};
    locate(layer, range, pixels.data());
    Index group = panels.begin / per_group, output = panels.begin % per_group * kPanel;
    for (Index p = panels.begin; p < panels.end; ++p) {
      const Panel panel = {
          layer.filter + p * depth * kPanel, layer.in.data + group * inputs,           zeros.data(), inputs,
          group * outputs + output,          std::min<Index>(kPanel, outputs - output)};
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        const Index first = first_of(tile), turn = tile - tiles.begin;
        const float* ahead = panel.weights + (turn < kPanel / 4 ? depth * (kPanel + 4 * turn) : 0);
        with_constant<kRows>(height + (tile < taller), [&](auto rows) {
          const auto run = panel.width > kLanes ? multiply<rows, 2> : multiply<rows, 1>;
          run(layer, panel, &pixels[first - range.begin], first, ahead);
        });
      }
      if ((output += kPanel) >= outputs) output = 0, ++group;
    }
  }
}

void run_direct(const Layer& layer) {
  constexpr Index kLeastWork = 1 << 18;  // multiplications in a task
  const Range pixels = {0, layer.out.pixels()}, panels = {0, layer.panels()};
  const Index wanted = std::min<Index>(12 * threads(), ceil_div(pixels.end * packed_size(layer), kLeastWork));
  const Index blocks = ceil_div(pixels.end, block_size(layer));
  const Index down = std::min(blocks, packed_size(layer) > kCachedFilter ? blocks : 4 * wanted);
  const Index across = std::min(panels.end, ceil_div(wanted, down));
  const Range tiles = {0, ceil_div(pixels.end, kRows)};
  // A thread keeps to its own rows of the image if those are the larger operand, and else to its own panels.
  const bool by_rows = layer.in.pixels() * layer.in.channels + pixels.end * layer.out.channels > packed_size(layer);
  parallel_for(down * across, [&](Index task) {
    const Range own = tiles.part(by_rows ? task / across : task % down, down);
    multiply_pixels(layer, {pixels.end * own.begin / tiles.end, pixels.end * own.end / tiles.end},
                    panels.part(by_rows ? task % across : task / down, across));
  });
}

}  // namespace c2jax
