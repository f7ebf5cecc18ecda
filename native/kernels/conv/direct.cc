// Convolution as a matrix product whose rows are read where they lie in the image, with no im2col copy.
#include "layer.h"
#include "pool.h"
#include "scratch.h"

namespace c2jax {
namespace {

constexpr Index kCachedFilter = 24 * 1024;  // floats that stay in the level 2 cache while pixels stream by

// The rows of one tile: a few consecutive output pixels, and where their windows lie.
struct Strip {
  Index first, count;
  Index runs, run;              // a window is so many runs of so many floats
  const float* const* sources;  // [run][kRows]
  float* destinations[kRows];
};

// Goes through the output pixels in order.
class Cursor {
 public:
  Cursor(const Layer& layer, Index pixel) : layer_(layer), pixel_(pixel), zeros_(layer.in.channels) {
    const Point& size = layer.out.size;
    const Index row = pixel / size[2];
    image_ = row / size[1] / size[0];
    at_ = {row / size[1] % size[0], row % size[1], pixel % size[2]};
    enter_row();
  }

  // `table` has room for `kRows` pointers to each tap.
  void take(Index count, const float** table, Strip& strip) {
    Point origins[kRows];
    const bool inside = advance_inside(count, table, strip) || advance(count, table, origins, strip);
    // The taps along one row of the window may be a single run, which matters if the channels are few.
    const Index merged = inside && layer_.dilation[2] == 1 && layer_.groups == 1 ? layer_.kernel[2] : 1;
    strip.first = std::exchange(pixel_, pixel_ + count);
    strip.count = count;
    strip.run = merged * inputs_;
    strip.runs = merged > 1 ? layer_.kernel[0] * layer_.kernel[1] : taps_;
    strip.sources = table;
    if (!inside || strip.runs > 1) spread(count, merged, inside ? nullptr : origins, table);
  }

 private:
  // From the first tap of each window to all of them. Only windows that reach the padding come with their origins.
  void spread(Index count, Index merged, const Point* origins, const float** table) {
    const Images& in = layer_.in;
    const float* corners[kRows];
    std::copy_n(table, kRows, corners);
    for (Index z = 0; z < extent_[0]; z += layer_.dilation[0]) {
      for (Index y = 0; y < extent_[1]; y += layer_.dilation[1]) {
        for (Index x = 0; x < extent_[2]; x += merged * layer_.dilation[2], table += kRows) {
          const Index tap = z * in.step[0] + y * in.step[1] + x * in.step[2];
          UNROLL for (int i = 0; i < kRows; ++i) table[i] = corners[i] + tap;
          for (Index i = 0; i < count && origins; ++i) {
            const Point& at = origins[i];
            if (!(in.has(0, at[0] + z) & in.has(1, at[1] + y) & in.has(2, at[2] + x))) table[i] = zeros();
          }
        }
      }
    }
  }

  bool fits(int axis, Index origin) const { return origin >= 0 && origin + extent_[axis] <= layer_.in.size[axis]; }

  // Moves past the pixels, and says whether their windows miss the padding.
  bool advance(Index count, const float** corners, Point* origins, Strip& strip) {
    bool inside = true;
    for (Index i = 0; i < count; ++i) {
      origins[i] = {origin_[0], origin_[1], layer_.origin(2, at_[2])};
      corners[i] = source_ + at_[2] * layer_.stride[2] * layer_.in.step[2];
      strip.destinations[i] = destination_ + at_[2] * layer_.out.step[2];
      inside &= row_inside_ && fits(2, origins[i][2]);
      if (++at_[2] == layer_.out.size[2]) next_row();
    }
    return inside;
  }

  // The same for pixels that lie in one row and miss the padding, as most do. For others it does nothing.
  bool advance_inside(Index count, const float** corners, Strip& strip) {
    const Index x = at_[2], source_step = layer_.stride[2] * layer_.in.step[2], step = layer_.out.step[2];
    if (!row_inside_ || x + count > layer_.out.size[2]) return false;
    if (!fits(2, layer_.origin(2, x)) || !fits(2, layer_.origin(2, x + count - 1))) return false;
    UNROLL for (int i = 0; i < kRows; ++i) corners[i] = source_ + (x + i) * source_step;
    float* destination = destination_ + x * step;
    UNROLL for (int i = 0; i < kRows; ++i) strip.destinations[i] = destination + i * step;
    if ((at_[2] += count) == layer_.out.size[2]) next_row();
    return true;
  }

  void next_row() {
    at_[2] = 0;
    if (++at_[1] == layer_.out.size[1]) at_[1] = 0, ++at_[0];
    if (at_[0] == layer_.out.size[0]) at_[0] = 0, ++image_;
    enter_row();
  }

  void enter_row() {
    const Images &in = layer_.in, &out = layer_.out;
    origin_ = {layer_.origin(0, at_[0]), layer_.origin(1, at_[1]), layer_.origin(2, 0)};
    row_inside_ = fits(0, origin_[0]) && fits(1, origin_[1]);
    source_ = in.data + in.index(image_, origin_[0], origin_[1], origin_[2]);
    destination_ = out.data + out.index(image_, at_[0], at_[1], 0);
  }

  const float* zeros() {
    if (!std::exchange(zeroed_, true)) std::fill_n(zeros_.data(), layer_.in.channels, 0);
    return zeros_.data();
  }

  const Layer& layer_;
  const Index inputs_ = layer_.inputs(), taps_ = layer_.taps();
  const Point extent_ = {layer_.extent(0), layer_.extent(1), layer_.extent(2)};
  Index pixel_, image_;
  Point at_, origin_;
  const float* source_;
  float* destination_;
  Scratch<> zeros_;
  bool row_inside_, zeroed_ = false;
};

// Consecutive panels of one group, all as wide as a tile except perhaps the last.
struct Columns {
  const float* weights;
  Index input, channel, count;
};

template <int Rows>
INLINE void prefetch_outputs(const Layer& layer, const Strip& strip, Index channel) {
  UNROLL for (int row = 0; row < Rows; ++row) __builtin_prefetch(strip.destinations[row] + channel, 1);
  if (const float* residual = layer.epilogue.residual) {
    const Index step = layer.out.channels;
    UNROLL for (int row = 0; row < Rows; ++row) __builtin_prefetch(residual + (strip.first + row) * step + channel);
  }
}

// `ahead` is a part of the filter that is needed soon, and is fetched meanwhile.
template <int Rows, int Vectors, bool Pairs>
__attribute__((noinline)) void multiply(const Layer& layer, const Strip& strip, const Columns& columns,
                                        const float* ahead) {
  const float* weights = columns.weights;
  const Index begin = columns.input, end = begin + strip.run;
  const float* const* const last = strip.sources + strip.runs * kRows;
  for (Index channel = columns.channel, left = columns.count; left > 0; channel += kPanel, left -= kPanel) {
    if (!layer.buffered) prefetch_outputs<Rows>(layer, strip, channel);
    Tile<Rows, Vectors> tile = {};
    const float* const* sources = strip.sources;
    do {  // a short product would feel even a test before each loop
      const float* rows[Rows];
      UNROLL for (int row = 0; row < Rows; ++row) rows[row] = sources[row];
      Index k = begin;
      do {
        __builtin_prefetch(std::exchange(ahead, ahead + 4), 0, 2);
        tile.template add_outer<Pairs>([&](int row) { return rows[row][k]; }, std::exchange(weights, weights + kPanel));
      } while (++k != end);
    } while ((sources += kRows) != last);
    layer.finish(tile, Rows, strip.first, channel, left, [&](Index row) { return strip.destinations[row]; });
  }
}

// Passes the strips by so many outputs of one group.
template <bool Pairs>
void multiply_strips(const Layer& layer, std::span<const Strip> strips, Columns wide, Index depth) {
  const Index rest = wide.count % kPanel, size = round_up(wide.count, kPanel) * depth;
  Columns narrow = {wide.weights + size - depth * kPanel, wide.input, wide.channel + wide.count - rest, rest};
  (rest > kLanes ? narrow.count : wide.count) -= rest;
  for (size_t turn = 0; turn < strips.size(); ++turn) {
    const float* ahead = wide.weights + (turn < kPanel / 4 ? size + turn * size * 4 / kPanel : 0);
    with_constant<kRows>(strips[turn].count, [&](auto rows) {
      if (wide.count) multiply<rows, 2, Pairs>(layer, strips[turn], wide, ahead);
      if (narrow.count) multiply<rows, Pairs ? 2 : 1, Pairs>(layer, strips[turn], narrow, ahead);
    });
  }
}

// How many strips pass by a part of the filter before the next part comes. Their inputs stay in the level 2 cache.
Index block_size(const Layer& layer) {
  const Index fresh = layer.in.channels * std::min(layer.taps(), layer.stride[1] * layer.stride[2] + layer.taps() / 9);
  const Index most = layer.groups == 1 && packed_size(layer) <= kCachedFilter ? 8 : 40;
  return std::min(std::clamp<Index>(48 * 1024 / fresh / kRows, 4, most), ceil_div(4096, layer.taps()));
}

}  // namespace

void multiply_pixels(const Layer& layer, Range pixels, Range panels) {
  const Index inputs = layer.inputs(), outputs = layer.outputs(), per_group = ceil_div(outputs, kPanel);
  const Index taps = layer.taps(), depth = taps * inputs, together = std::max<Index>(1, kCachedFilter / depth / kPanel);
  // Strips are of about equal height, since a tile of one or two rows would wait for its own sums.
  const Index count = ceil_div(pixels.size(), kRows), height = pixels.size() / count, taller = pixels.size() % count;
  const Index block = ceil_div(count, ceil_div(count, block_size(layer)));
  Scratch<Strip> strips(block);
  Scratch<const float*> table(block * taps * kRows);
  const auto pass = layer.method == Method::kBfloat16 ? multiply_strips<kHasBfloat16> : multiply_strips<false>;
  Cursor cursor(layer, pixels.begin);
  for (Index first = 0; first < count; first += block) {
    const size_t taken = std::min(block, count - first);
    for (size_t i = 0; i < taken; ++i)
      cursor.take(height + (Index(first + i) < taller), &table[i * taps * kRows], strips[i]);
    for (Index panel = panels.begin, n; panel < panels.end; panel += n) {
      const Index group = panel / per_group, output = panel % per_group * kPanel;
      n = std::min({together, panels.end - panel, per_group - panel % per_group});
      const Columns columns = {layer.filter + panel * depth * kPanel, group * inputs, group * outputs + output,
                               std::min(n * kPanel, outputs - output)};
      pass(layer, {strips.data(), taken}, columns, depth);
    }
  }
}

// Reading what another core wrote is slow. So from layer to layer a thread keeps to its share of the pixels, unless the
// filter is so much larger that it had better read only a share of that.
void run_direct(const Layer& layer) {
  constexpr Index kLeastWork = 1 << 18, kTasks = 8;  // multiplications in a task, and tasks for each thread
  const Range pixels = {0, layer.out.pixels()}, panels = {0, layer.panels()};
  const Index images = layer.in.pixels() * layer.in.channels + pixels.end * layer.out.channels;
  const bool by_pixels = packed_size(layer) < 8 * images && pixels.end >= 3 * kRows * threads();
  const Index wanted = std::min(kTasks * threads(), ceil_div(pixels.end * packed_size(layer), kLeastWork));
  Index down = ceil_div(pixels.end, block_size(layer) * kRows);
  if (by_pixels) down = round_up(std::min(down, 4 * wanted), std::min<Index>(wanted, threads()));
  const Index across = std::min(panels.end, ceil_div(wanted, down));
  parallel_for(down * across, [&](Index task) {
    multiply_pixels(layer, pixels.part(by_pixels ? task / across : task % down, down),
                    panels.part(by_pixels ? task % across : task / down, across));
  });
}

}  // namespace c2jax
