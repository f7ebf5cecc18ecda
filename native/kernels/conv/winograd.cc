// Winograd's F(4x4, 3x3): 36 multiplications for the 144 of a patch of 4x4 outputs.
//
// The filter is transformed in each call, a few rows at a time. Transformed in advance it would be four times as large,
// and reading that from memory takes longer.
//
// Every output of a patch shares in the rounding error of all its inputs. A patch where that would show is computed
// directly: see `is_even`.
#include <numbers>

#include "layer.h"
#include "pool.h"
#include "scratch.h"

namespace c2jax {
namespace {

// The points of interpolation are 0, a, -a, b, -b and infinity. These round less than the usual 1 and 2.
constexpr float b = std::numbers::sqrt2, a = b / 2, aa = 0.5, bb = 2;
constexpr float kPoints[] = {0, a, -a, b, -b};
// Input channels, such that their filter and six planes of its transform stay in the level 1 cache.
constexpr Index kChunk = kLanes == 16 ? 16 : 32;

constexpr Index kPlane = odd_lines(kChunk * kPanel);

INLINE void transform_input(Vec* d, int step) {
  const Vec d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], d5 = d[5 * step];
  const Vec even_a = d4 - bb * d2, odd_a = d3 - bb * d1, even_b = d4 - aa * d2, odd_b = d3 - aa * d1;
  d[0] = (d0 + d4) - (aa + bb) * d2;
  d[step] = even_a + a * odd_a;
  d[2 * step] = even_a - a * odd_a;
  d[3 * step] = even_b + b * odd_b;
  d[4 * step] = even_b - b * odd_b;
  d[5 * step] = (d1 + d5) - (aa + bb) * d3;
}

// Lagrange's denominators are applied here, which spares the filter's transform.
INLINE void transform_output(Vec* m, int step) {
  constexpr float over_a = 1 / (2 * aa * (aa - bb)), over_b = 1 / (2 * bb * (bb - aa));
  const Vec even_a = m[step] + m[2 * step], odd_a = m[step] - m[2 * step];
  const Vec even_b = m[3 * step] + m[4 * step], odd_b = m[3 * step] - m[4 * step];
  m[0] = m[0] + over_a * even_a + over_b * even_b;
  m[step] = a * over_a * odd_a + b * over_b * odd_b;
  m[2 * step] = aa * over_a * even_a + bb * over_b * even_b;
  m[3 * step] = m[5 * step] + a * aa * over_a * odd_a + b * bb * over_b * odd_b;
}

// One row of the transformed filter, for `count` inputs, as [6][kChunk][kPanel]. Taps lie `step` floats apart.
void transform_filter(const float* filter, Index step, Index count, int row, float* planes) {
  const auto transform = [&](const auto& column) INLINED {
    for (Index i = 0; i < count * kPanel; i += kLanes) {
      const Vec g0 = column(filter + i), g1 = column(filter + i + step), g2 = column(filter + i + 2 * step);
      const Vec even_a = g0 + aa * g2, even_b = g0 + bb * g2;
      const Vec values[] = {g0, even_a + a * g1, even_a - a * g1, even_b + b * g1, even_b - b * g1, g2};
      UNROLL for (int j = 0; j < 6; ++j) store(planes + j * kPlane + i, values[j]);
    }
  };
  if (row == 0 || row == 5) return transform([top = row ? 6 * step : 0](const float* g) { return load(g + top); });
  transform(
      [&, p = kPoints[row]](const float* g) { return load(g) + p * (load(g + 3 * step) + p * load(g + 6 * step)); });
}

struct Patch {
  Index image, z, y, x;  // of its first output
  bool even;
};

// Some consecutive patches, and their transformed inputs, as [chunk][36][patch][channel in the chunk].
struct Patches {
  const Layer& layer;
  Range range;
  float* inputs;
  Patch* patches;

  static Index width(const Layer& layer) { return std::min(kChunk, round_up(layer.in.channels, kLanes)); }
  static Index plane(const Layer& layer, Index patches) { return odd_lines(patches * width(layer)); }
  static Index floats(const Layer& layer, Index patches) {
    return ceil_div(layer.in.channels, kChunk) * 36 * plane(layer, patches);
  }

  void gather(Index i, const float* zeros) const;
  void convolve(Index panel) const;

 private:
  template <int Vectors>
  void multiply(const float* filter, float* products, Index products_plane) const;
  bool scatter(const Patch& patch, const float* products, Index products_plane, Index channel, Index count) const;
};

// Each output's window holds one of the four middle pixels. So if none of those is dwarfed by the whole patch, no
// output drowns in the error of another. Where they repeat, outputs may have to tie exactly, as for a maximum after.
bool is_even(const float* const (&middle)[2][2], Index channels, float energy) {
  constexpr float kMostRatio = 1 << 20;  // of squares
  if (energy == 0 || !(energy < INFINITY)) return energy == 0;
  for (const auto& row : middle) {
    for (const float* pixel : row) {
      bool large = false;
      for (Index i = 0; i < channels && !large; i += kLanes) {
        const Vec x = load(pixel + i, channels - i);
        large = any(x * x * kMostRatio >= energy);
      }
      if (!large) return false;
    }
  }
  const auto repeat = [&](const float* x, const float* y) {
    for (Index i = 0; i < channels && x != y; i += kLanes) {
      if (any(load(x + i, channels - i) != load(y + i, channels - i))) return false;
    }
    return x != y;
  };
  return !(repeat(middle[0][0], middle[0][1]) || repeat(middle[1][0], middle[1][1]) ||
           repeat(middle[0][0], middle[1][0]) || repeat(middle[0][1], middle[1][1]));
}

void Patches::gather(Index i, const float* zeros) const {
  const Images &in = layer.in, &out = layer.out;
  const Index across = ceil_div(out.size[2], 4), down = ceil_div(out.size[1], 4), number = range.begin + i;
  const Index slice = number / across / down;
  Patch& patch =
      patches[i] = {slice / out.size[0], slice % out.size[0], number / across % down * 4, number % across * 4};
  const Index top = layer.origin(1, patch.y), left = layer.origin(2, patch.x);
  const auto pixel = [&](Index y, Index x) {
    return in.has(1, y) && in.has(2, x) ? in.data + in.index(patch.image, patch.z, y, x) : zeros;
  };
  const float* pixels[36];
  UNROLL for (int y = 0; y < 6; ++y) {
    UNROLL for (int x = 0; x < 6; ++x) pixels[6 * y + x] = pixel(top + y, left + x);
  }
  const Index step = plane(layer, range.size());
  Vec energy = {};
  for_vectors(in.channels, [&](Index channel, auto count) {
    Vec d[36];
    UNROLL for (int y = 0; y < 36; y += 6) {
      Vec squares = {};
      UNROLL for (int x = y; x < y + 6; ++x) d[x] = load(pixels[x] + channel, count), squares += d[x] * d[x];
      energy += squares;
      transform_input(d + y, 1);
    }
    float* destination = inputs + channel / kChunk * 36 * step + i * width(layer) + channel % kChunk;
    for (int x = 0; x < 6; ++x, destination += step) {
      Vec column[6];
      UNROLL for (int y = 0; y < 6; ++y) column[y] = d[6 * y + x];
      transform_input(column, 1);
      UNROLL for (int y = 0; y < 6; ++y) store(destination + 6 * y * step, column[y]);
    }
  });
  const auto middle = [&](Index y, Index x) {
    return pixel(std::clamp<Index>(top + y, 0, in.size[1] - 1), std::clamp<Index>(left + x, 0, in.size[2] - 1));
  };
  patch.even = is_even({{middle(2, 2), middle(2, 3)}, {middle(3, 2), middle(3, 3)}}, in.channels, sum_of(energy));
}

template <int Rows, int Vectors>
__attribute__((noinline)) void multiply_tile(const float* inputs, Index width, Index depth, const float* weights,
                                             bool resume, float* products, const float* ahead) {
  Tile<Rows, Vectors> tile = {};
  if (resume) tile.each([&](Vec& y, int row, int column) INLINED { y = load(products + row * kPanel + column); });
  const float* rows[Rows];
  UNROLL for (int row = 0; row < Rows; ++row) rows[row] = inputs + row * width;
  tile.add_product(rows, depth, weights, ahead);
  tile.each([&](Vec& y, int row, int column) INLINED { store(products + row * kPanel + column, y); });
}

template <int Vectors>
void Patches::multiply(const float* filter, float* products, Index products_plane) const {
  const Index channels = layer.in.channels, tiles = ceil_div(range.size(), kRows), step = plane(layer, range.size());
  const Index height = range.size() / tiles, taller = range.size() % tiles, stride = width(layer);
  alignas(64) float planes[6 * kPlane];
  const float* source = inputs;
  for (Index channel = 0; channel < channels; channel += kChunk) {
    const Index depth = std::min(kChunk, channels - channel);
    const float* next_chunk = filter + (channel + depth < channels ? channel + depth : 9 * channels) * kPanel;
    for (int e = 0; e < 36; ++e, source += step) {
      if (e % 6 == 0) transform_filter(filter + channel * kPanel, channels * kPanel, depth, e / 6, planes);
      const float* ahead = next_chunk + (e / 4 * channels + e % 4 * kChunk / 4) * kPanel;
      for (Index tile = 0, first = 0; tile < tiles; first += height + (tile++ < taller)) {
        with_constant<kRows>(height + (tile < taller), [&](auto rows) {
          multiply_tile<rows, Vectors>(source + first * stride, stride, depth, planes + e % 6 * kPlane, channel > 0,
                                       products + e * products_plane + first * kPanel,
                                       tile == 0 ? ahead : source + step + first * stride);
        });
      }
    }
  }
}

// Whether the outputs were finite. If not, the filter holds an infinity, or a product has overflowed.
bool Patches::scatter(const Patch& patch, const float* products, Index products_plane, Index channel,
                      Index count) const {
  const Images& out = layer.out;
  Vec m[4][6], zero_if_finite = {};
  for (int x = 0; x < 6; ++x) {
    Vec column[6];
    UNROLL for (int y = 0; y < 6; ++y) column[y] = load(products + (6 * y + x) * products_plane);
    transform_output(column, 1);
    UNROLL for (int y = 0; y < 4; ++y) m[y][x] = column[y];
  }
  const Index rows = std::min<Index>(4, out.size[1] - patch.y), columns = std::min<Index>(4, out.size[2] - patch.x);
  const Index step = out.step[2];
  Index pixel = ((patch.image * out.size[0] + patch.z) * out.size[1] + patch.y) * out.size[2] + patch.x;
  float* destination = out.data + out.index(patch.image, patch.z, patch.y, patch.x);
  for (Index y = 0; y < rows; ++y, pixel += out.size[2], destination += out.step[1]) {
    Vec row[6];
    UNROLL for (int x = 0; x < 6; ++x) row[x] = m[y][x];
    transform_output(row, 1);
    zero_if_finite += (row[0] + row[3]) * 0;
    Tile<4, 1> tile = {row[0], row[1], row[2], row[3]};
    layer.finish(tile, columns, pixel, channel, count,
                 [&](Index x) { return destination + std::min(x, columns - 1) * step; });
  }
  return !any(zero_if_finite != 0);
}

void Patches::convolve(Index panel) const {
  const Images& out = layer.out;
  const Index channel = panel * kPanel, count = std::min<Index>(kPanel, out.channels - channel);
  const Index products_plane = odd_lines(range.size() * kPanel);
  Scratch products(36 * products_plane);
  const float* filter = layer.filter + panel * layer.depth() * kPanel;
  count > kLanes ? multiply<2>(filter, products.data(), products_plane)
                 : multiply<1>(filter, products.data(), products_plane);
  for (Index i = 0; i < range.size(); ++i) {
    const Patch& patch = patches[i];
    bool done = patch.even;
    for (Index column = 0; column < count && done; column += kLanes) {
      done = scatter(patch, &products[i * kPanel + column], products_plane, channel + column, count - column);
    }
    for (Index y = patch.y; y < std::min(patch.y + 4, out.size[1]) && !done; ++y) {
      const Index row = ((patch.image * out.size[0] + patch.z) * out.size[1] + y) * out.size[2];
      multiply_pixels(layer, {row + patch.x, row + std::min(patch.x + 4, out.size[2])}, {panel, panel + 1});
    }
  }
}

}  // namespace

void run_winograd(const Layer& layer) {
  const Images& out = layer.out;
  const Range all = {0, out.batch * out.size[0] * ceil_div(out.size[1], 4) * ceil_div(out.size[2], 4)};
  const Index most = layer.in.channels > 64 ? 64 : 36, panels = layer.panels();
  Index blocks = ceil_div(all.end, most);
  Scratch zeros(layer.in.channels);
  std::fill_n(zeros.data(), layer.in.channels, 0);

  if (blocks >= 3 * threads() || threads() == 1) {  // each block stays with one thread, and in its cache
    blocks = round_up(blocks, threads());
    return parallel_for(blocks, [&](Index task) {
      const Range range = all.part(task, blocks);
      Scratch inputs(Patches::floats(layer, range.size()));
      Scratch<Patch> patches(range.size());
      const Patches block = {layer, range, inputs.data(), patches.data()};
      for (Index i = 0; i < range.size(); ++i) block.gather(i, zeros.data());
      for (Index panel = 0; panel < panels; ++panel) block.convolve(panel);
    });
  }
  const Index largest = ceil_div(all.end, blocks), floats = Patches::floats(layer, largest);
  Scratch inputs(blocks * floats);
  Scratch<Patch> patches(blocks * largest);
  const auto block = [&](Index i) {
    return Patches{layer, all.part(i, blocks), &inputs[i * floats], &patches[i * largest]};
  };
  parallel_ranges(blocks * largest, 36 * layer.in.channels, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      if (const Patches own = block(i / largest); i % largest < own.range.size()) own.gather(i % largest, zeros.data());
    }
  });
  parallel_for(blocks * panels, [&](Index task) { block(task / panels).convolve(task % panels); });
}

}  // namespace c2jax
