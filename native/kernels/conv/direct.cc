// Convolution as a matrix product whose rows are read where they lie in the image, with no im2col copy.
#include "layer.h"
#include "pool.h"
#include "scratch.h"

namespace c2jax {
namespace {

constexpr Index kCachedFilter = 24 * 1024;  // floats that stay in the level 2 cache while pixels stream by

// With 32 registers a tile spans two panels, and has half the rows. It then needs fewer loads, and fewer addresses.
constexpr int kTilePanels = kRegisters == 32 ? 2 : 1, kHeight = kRows / kTilePanels, kWidest = 2 * kTilePanels;

// So few pixels wait for the filter, and for their own sums. Their tile reads several panels side by side.
constexpr int kFewPixels = 2, kStreams = 4;

// The rows of one tile: a few consecutive output pixels, and where their windows lie.
struct Strip {
  Index first, count;
  Index repeats;                // it stands for so many strips, each `count` pixels further along one row
  Index runs, run;              // a window is so many runs of so many floats
  const float* const* sources;  // [run][kHeight]
  float* destinations[kHeight];
};

// The floats from each pixel to the next, or 0 if that varies.
Index even_step(const Images& x) {
  Index step = x.channels, pixels = 1;
  for (int axis = 2; axis >= -1; --axis) {
    const Index size = axis < 0 ? x.batch : x.size[axis], apart = axis < 0 ? x.image_step : x.step[axis];
    if (size == 1) continue;
    if (pixels == 1) step = apart;
    if (apart != pixels * step) return 0;
    pixels *= size;
  }
  return step;
}

// The same layer over a single row, if its pixels have nothing to do with each other and lie evenly apart.
Layer flattened(Layer layer) {
  const bool pointwise = layer.taps() == 1 && layer.stride == Point{1, 1, 1} && layer.pad == Point{};
  if (pointwise && layer.in.size == layer.out.size && even_step(layer.in) && even_step(layer.out)) {
    for (Images* x : {&layer.in, &layer.out}) x->step[2] = even_step(*x), x->size = {1, 1, x->pixels()}, x->batch = 1;
  }
  return layer;
}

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

  // Takes from one to `most` strips of `count` pixels. `table` has room for `kHeight` pointers to each tap.
  void take(Index count, Index most, const float** table, Strip& strip) {
    Point origins[kHeight];
    strip.repeats = 1;
    const bool inside = advance_inside(count, most, table, strip) || advance(count, table, origins, strip);
    // The taps along one row of the window may be a single run, which matters if the channels are few.
    const Index merged = inside && layer_.dilation[2] == 1 && layer_.groups == 1 ? layer_.kernel[2] : 1;
    strip.first = std::exchange(pixel_, pixel_ + count * strip.repeats);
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
    const float* corners[kHeight];
    std::copy_n(table, kHeight, corners);
    for (Index z = 0; z < extent_[0]; z += layer_.dilation[0]) {
      for (Index y = 0; y < extent_[1]; y += layer_.dilation[1]) {
        for (Index x = 0; x < extent_[2]; x += merged * layer_.dilation[2], table += kHeight) {
          const Index tap = z * in.step[0] + y * in.step[1] + x * in.step[2];
          UNROLL for (int i = 0; i < kHeight; ++i) table[i] = corners[i] + tap;
          for (Index i = 0; i < count && origins; ++i) {
            const Point& at = origins[i];
            if (!(in.has(0, at[0] + z) & in.has(1, at[1] + y) & in.has(2, at[2] + x))) table[i] = zeros();
          }
        }
      }
    }
  }

  // Moves past the pixels, and says whether their windows miss the padding.
  bool advance(Index count, const float** corners, Point* origins, Strip& strip) {
    bool inside = true;
    for (Index i = 0; i < count; ++i) {
      origins[i] = {origin_[0], origin_[1], layer_.origin(2, at_[2])};
      corners[i] = source_ + at_[2] * layer_.stride[2] * layer_.in.step[2];
      strip.destinations[i] = destination_ + at_[2] * layer_.out.step[2];
      inside &= row_inside_ && layer_.is_inside(2, at_[2]);
      if (++at_[2] == layer_.out.size[2]) next_row();
    }
    std::fill(corners + count, corners + kHeight, corners[0]);  // `spread` adds to the unused rows too
    return inside;
  }

  // The same for pixels that lie in one row and miss the padding, as most do. For others it does nothing.
  bool advance_inside(Index count, Index most, const float** corners, Strip& strip) {
    const Index x = at_[2], source_step = layer_.stride[2] * layer_.in.step[2], step = layer_.out.step[2];
    if (!row_inside_ || layer_.origin(2, x) < 0 || x + count > inside_end_) return false;
    strip.repeats = std::min(most, (inside_end_ - x) / count);
    UNROLL for (int i = 0; i < kHeight; ++i) corners[i] = source_ + (x + i) * source_step;
    float* destination = destination_ + x * step;
    UNROLL for (int i = 0; i < kHeight; ++i) strip.destinations[i] = destination + i * step;
    if ((at_[2] += count * strip.repeats) == layer_.out.size[2]) next_row();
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
    row_inside_ = layer_.is_inside(0, at_[0]) && layer_.is_inside(1, at_[1]);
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
  const Index inside_end_ = layer_.inside_end(2);
  Index pixel_, image_;
  Point at_, origin_;
  const float* source_;
  float* destination_;
  Scratch<> zeros_;
  bool row_inside_, zeroed_ = false;
};

// Consecutive panels of one group, all full except perhaps the last.
struct Columns {
  const float* weights;
  Index input, channel, count, depth;

  // Splits off the first `n` columns, which end a panel or are all.
  Columns take(Index n) {
    const Columns front = {weights, input, channel, n, depth};
    weights += n * depth, channel += n, count -= n;
    return front;
  }
};

// Fetches the next part of the filter, a little with each step of the products of this one.
struct Ahead {
  const float* next;
  Index step;
};

template <int Rows, int Vectors>
INLINE void prefetch_outputs(const Layer& layer, const Strip& strip, Index shift, Index channel) {
  const float* residual = layer.epilogue.residual;
  UNROLL for (int row = 0; row < Rows; ++row) {
    UNROLL for (int column = 0; column < Vectors * kLanes; column += kLine) {
      __builtin_prefetch(strip.destinations[row] + shift * layer.out.step[2] + channel + column, 1);
      if (residual) __builtin_prefetch(residual + (strip.first + shift + row) * layer.out.channels + channel + column);
    }
  }
}

template <int Rows, int Vectors, bool Pairs>
__attribute__((noinline)) void multiply(const Layer& layer, const Strip& strip, const Columns& columns, Ahead& ahead) {
  const float* next = ahead.next;
  const Index panel = columns.depth * kPanel, step = ahead.step;
  const float* const* const last = strip.sources + strip.runs * kHeight;
  for (Index shift = 0; shift < strip.repeats * Rows; shift += Rows) {
    const Index begin = columns.input + shift * layer.stride[2] * layer.in.step[2], end = begin + strip.run;
    const float* weights = columns.weights;
    for (Index done = 0; done < columns.count; done += Vectors * kLanes) {
      const Index channel = columns.channel + done;
      if (!layer.buffered) prefetch_outputs<Rows, Vectors>(layer, strip, shift, channel);
      Tile<Rows, Vectors> tile = {};
      const float* const* sources = strip.sources;
      do {  // neither loop is ever empty, and a short product would feel even a test before each
        const float* rows[Rows];
        UNROLL for (int row = 0; row < Rows; ++row) rows[row] = sources[row];
        Index k = begin;
        do {
          __builtin_prefetch(next, 0, 2);
          tile.template add_outer<Pairs>([&](int row) { return rows[row][k]; }, weights, panel);
          next += step, weights += kPanel;
        } while (++k != end);
      } while ((sources += kHeight) != last);
      weights += (Vectors - 1) / 2 * panel;  // past the tile's other panels
      layer.finish(tile, Rows, strip.first + shift, channel, columns.count - done,
                   [&, moved = shift * layer.out.step[2]](Index row) { return strip.destinations[row] + moved; });
    }
  }
  ahead.next = next;
}

// Passes the strips, which make so many tiles, by some outputs of one group.
template <bool Pairs>
void multiply_strips(const Layer& layer, std::span<const Strip> strips, Index tiles, Columns rest) {
  constexpr int kWidth = kWidest * kLanes;
  const Index size = round_up(rest.count, kPanel), passes = tiles * ceil_div(rest.count, kWidth);
  Ahead ahead = {rest.weights + size * rest.depth, std::min<Index>(kLine, ceil_div(size, passes))};
  if (tiles == 1 && strips[0].count <= kFewPixels && rest.count >= kStreams * kPanel) {
    const Columns flat = rest.take(rest.count - rest.count % (kStreams * kPanel));
    Ahead none = {flat.weights, 0};
    with_constant<kFewPixels>(strips[0].count, [&](auto rows) {
      multiply<rows, std::min(2 * kStreams, kRegisters / 2 / rows), Pairs>(layer, strips[0], flat, none);
    });
  }
  const Columns wide = rest.take(std::min(rest.count, round_up(rest.count, kLanes) / kWidth * kWidth));
  for (const Strip& strip : strips) {
    with_constant<kHeight>(strip.count, [&](auto rows) {
      if (wide.count) multiply<rows, kWidest, Pairs>(layer, strip, wide, ahead);
      if (!rest.count) return;
      with_constant<kWidest - 1>(ceil_div(rest.count, kLanes),
                                 [&](auto vectors) { multiply<rows, vectors, Pairs>(layer, strip, rest, ahead); });
    });
  }
}

// How many strips pass by a part of the filter before the next part comes. Their inputs stay in the level 2 cache.
Index block_size(const Layer& layer) {
  const Index fresh = layer.in.channels * std::min(layer.taps(), layer.stride[1] * layer.stride[2] + layer.taps() / 9);
  const Index most = layer.groups == 1 && packed_size(layer) <= kCachedFilter ? 8 : 40;
  return std::min(kTilePanels * std::clamp<Index>(48 * 1024 / fresh / kRows, 4, most), ceil_div(4096, layer.taps()));
}

}  // namespace

void multiply_pixels(const Layer& whole, Range pixels, Range panels) {
  const Layer layer = flattened(whole);
  const Index inputs = layer.inputs(), outputs = layer.outputs(), per_group = ceil_div(outputs, kPanel);
  const Index taps = layer.taps(), depth = taps * inputs;
  const Index cached = std::max<Index>(1, kCachedFilter / depth / kPanel / kTilePanels) * kTilePanels;
  const Index together = pixels.size() <= kFewPixels ? per_group : cached;
  // Strips are of about equal height, since a tile of one or two rows would wait for its own sums.
  const Index count = ceil_div(pixels.size(), kHeight), height = pixels.size() / count, taller = pixels.size() % count;
  const Index block = ceil_div(count, ceil_div(count, block_size(layer)));
  Scratch<Strip> strips(block);
  Scratch<const float*> table(block * taps * kHeight);
  const auto pass = layer.method == Method::kBfloat16 ? multiply_strips<kHasBfloat16> : multiply_strips<false>;
  Cursor cursor(layer, pixels.begin);
  for (Index first = 0; first < count; first += block) {
    const Index end = std::min(first + block, count);
    size_t taken = 0;
    for (Index i = first; i < end; i += strips[taken++].repeats) {
      const Index alike = (i < taller ? std::min(taller, end) : end) - i;
      cursor.take(height + (i < taller), alike, &table[taken * taps * kHeight], strips[taken]);
    }
    for (Index panel = panels.begin, n; panel < panels.end; panel += n) {
      const Index group = panel / per_group, output = panel % per_group * kPanel;
      n = std::min({together, panels.end - panel, per_group - panel % per_group});
      const Columns columns = {layer.filter + panel * depth * kPanel, group * inputs, group * outputs + output,
                               std::min(n * kPanel, outputs - output), depth};
      pass(layer, {strips.data(), taken}, end - first, columns);
    }
  }
}

// Reading what another core wrote is slow. So from layer to layer a thread keeps to its share of the pixels, unless the
// filter is so much larger that it had better read only a share of that.
void run_direct(const Layer& layer) {
  constexpr Index kLeastWork = 1 << 18, kTasks = 8;  // multiplications in a task, and tasks for each thread
  const Range pixels = {0, layer.out.pixels()}, panels = {0, layer.panels()};
  const Index images = layer.in.pixels() * layer.in.channels + pixels.end * layer.out.channels;
  const bool by_pixels = packed_size(layer) < 8 * images && pixels.end >= 2 * kRows * threads();
  const Index wanted = std::min(kTasks * threads(), ceil_div(pixels.end * packed_size(layer), kLeastWork));
  Index down = ceil_div(pixels.end, block_size(layer) * kHeight);
  if (by_pixels) down = round_up(std::min(down, 4 * wanted), std::min<Index>(wanted, threads()));
  const Index widest = pixels.end <= kFewPixels ? kStreams : kTilePanels;
  const Index unit = panels.end >= 2 * widest * threads() || down >= threads() ? widest : 1;
  const Range columns = {0, ceil_div(panels.end, unit)};
  const Index across = std::min(columns.end, ceil_div(wanted, down));
  parallel_for(down * across, [&](Index task) {
    const Range own = columns.part(by_pixels ? task % across : task / down, across);
    multiply_pixels(layer, pixels.part(by_pixels ? task / across : task % down, down),
                    {own.begin * unit, std::min(panels.end, own.end * unit)});
  });
}

}  // namespace c2jax
