// A 3x3 filter's gradient in a quarter of the multiplications: the transpose of Winograd's F(4x4, 3x3).
//
// Each 4x4 tile of `dy`, and the 6x6 tile of `x` under it, is transformed to 36 points. Their products are summed over
// the tiles point by point, and only the sums are transformed back.
#include <array>
#include <mutex>

#include "products.h"
#include "scratch.h"

namespace c2jax::filter_gradient {
namespace {

// Polynomials are taken at 0, a, -a, b, -b and infinity. These round several times less than 1 and 2 do.
constexpr float a = 0.625, b = 1.5, aa = a * a, bb = b * b;
constexpr int kPoints = 36, kMostTiles = 64;

INLINE std::array<Vec, 6> transform(const std::array<Vec, 6>& x) {
  const Vec even_a = x[4] - bb * x[2], odd_a = x[3] - bb * x[1], even_b = x[4] - aa * x[2], odd_b = x[3] - aa * x[1];
  return {x[4] - (aa + bb) * x[2] + aa * bb * x[0],
          even_a + a * odd_a,
          even_a - a * odd_a,
          even_b + b * odd_b,
          even_b - b * odd_b,
          x[5] - (aa + bb) * x[3] + aa * bb * x[1]};
}

INLINE std::array<Vec, 6> transform(const std::array<Vec, 4>& dy) {
  const Vec even_a = dy[0] + aa * dy[2], odd_a = dy[1] + aa * dy[3];
  const Vec even_b = dy[0] + bb * dy[2], odd_b = dy[1] + bb * dy[3];
  return {dy[0], even_a + a * odd_a, even_a - a * odd_a, even_b + b * odd_b, even_b - b * odd_b, dy[3]};
}

INLINE std::array<Vec, 3> transform_back(const std::array<Vec, 6>& m) {
  constexpr float at_a = 1 / (2 * aa * (aa - bb)), at_b = 1 / (2 * bb * (bb - aa));
  return {m[0] * (1 / (aa * bb)) + at_a * (m[1] + m[2]) + at_b * (m[3] + m[4]),
          a * at_a * (m[1] - m[2]) + b * at_b * (m[3] - m[4]),
          m[5] + aa * at_a * (m[1] + m[2]) + bb * at_b * (m[3] + m[4])};
}

// Applies `along` to the columns of the square `get(row, column)`, and then to the rows.
template <int From, int To, class Along, class Get, class Put>
INLINE void on_both_axes(const Along& along, const Get& get, const Put& put) {
  std::array<Vec, From> half[To];
  UNROLL for (int column = 0; column < From; ++column) {
    std::array<Vec, From> given;
    UNROLL for (int row = 0; row < From; ++row) given[row] = get(row, column);
    const auto found = along(given);
    UNROLL for (int row = 0; row < To; ++row) half[row][column] = found[row];
  }
  UNROLL for (int row = 0; row < To; ++row) {
    const auto found = along(half[row]);
    UNROLL for (int column = 0; column < To; ++column) put(row, column, found[column]);
  }
}

// Some strips of transformed tiles, as [strip][point][tile][Pitch].
template <int Side, int Pitch>
class Tiles {
 public:
  static constexpr Index kPointSize = odd_lines(kMostTiles * Pitch), kStripSize = odd_lines(kPoints * kPointSize);

  Tiles(const Tensor& image, std::vector<Range> strips)
      : image_(image), strips_(std::move(strips)), data_(strips_.size() * kStripSize) {}

  const float* at(Index strip, Index point) const { return &data_[strip * kStripSize + point * kPointSize]; }

  void set(Index tile, Index plane, Index top, Index left) const {
    const Index height = image_.shape[2], width = image_.shape[3], channels = image_.shape[4];
    const Index step = width * channels;
    const float* corner = image_.as() + ((plane * height + top) * width + left) * channels;
    std::uint64_t inside = 0, columns = 0;  // a bit for each pixel
    UNROLL for (int i = 0; i < Side; ++i) columns |= (std::size_t(left + i) < std::size_t(width)) << i;
    UNROLL for (int i = 0; i < Side; ++i) inside |=
        std::size_t(top + i) < std::size_t(height) ? columns << i * Side : 0;
    float* strip = &data_[tile * Pitch];
    for (const Range range : strips_) {
      for_vectors(range.size(), [&](Index i, auto count) INLINED {
        const float* from = corner + range.begin + i;
        if (i % kLine == 0) prefetch(from + (Side / 2 + 2) * step + (Side / 2 - 2) * channels, step, channels);
        on_both_axes<Side, 6>(
            [](const auto& line) INLINED { return transform(line); },
            [&](int row, int column) INLINED {
              const bool is_inside = inside >> (row * Side + column) & 1;
              return __builtin_expect(is_inside, 1) ? load(from + row * step + column * channels, count) : Vec{};
            },
            [&](int row, int column, Vec v) INLINED { store(strip + (row * 6 + column) * kPointSize + i, v); });
      });
      strip += kStripSize;
    }
  }

 private:
  // The middle of the tile below.
  static INLINE void prefetch(const float* corner, Index step, Index channels) {
    for (int row = 0; row < 4; ++row, corner += step) {
      UNROLL for (int column = 0; column < 4; ++column) __builtin_prefetch(corner + column * channels, 0, 2);
    }
  }

  Tensor image_;
  std::vector<Range> strips_;
  Scratch<> data_;
};

// Rounding errors grow with the sums at the points. A huge value that the true gradient multiplies by zero makes those
// far larger than the result, and a non-finite one spreads to taps that never meet it.
struct Magnitudes {
  Vec sums = {}, results = {}, poison = {};

  void include(const Magnitudes& other) {
    sums = at_least(sums, other.sums), results = at_least(results, other.results), poison += other.poison;
  }

  bool are_sound() const {
    float sum = 0, result = 0;
    for (int i = 0; i < kLanes; ++i) sum = std::max(sum, sums[i]), result = std::max(result, results[i]);
    return sum_of(poison) == 0 && sum <= 256 * result;
  }
};

// From `sums`, which is [point][inputs][pitch], to those rows and `columns` of `dw`, which is [9][depth][outputs].
Magnitudes finish(const float* sums, Index point_size, Index pitch, Index inputs, Index columns, float* dw, Index depth,
                  Index outputs) {
  Magnitudes found;
  for (Index input = 0; input < inputs; ++input, sums += pitch, dw += outputs) {
    for (Index i = 0; i < columns; i += kLanes) {
      on_both_axes<6, 3>([](const auto& line) INLINED { return transform_back(line); },
                         [&](int row, int column) INLINED {
                           const Vec v = load(sums + (row * 6 + column) * point_size + i);
                           found.sums = at_least(found.sums, abs(v));
                           return v;
                         },
                         [&](int row, int column, Vec v) INLINED {
                           found.results = at_least(found.results, abs(v)), found.poison += v * 0;
                           store(dw + (row * 3 + column) * depth * outputs + i, v, columns - i);
                         });
    }
  }
  return found;
}

// One group's block.
Magnitudes run(const Call& call, const Strips& inputs, const Strips& outputs, const Task& task, Index group) {
  const Tensor gradient = call.input("dy");
  const Tiles<6, kLine> x(call.input("x"), inputs.list({group, group + 1}, task.inputs));
  const Tiles<4, kPanel> dy(gradient, outputs.list({group, group + 1}, task.outputs));
  const Range rows = inputs.span(0, task.inputs), columns = outputs.span(group, task.outputs);
  const Index pitch = round_up(columns.size(), kLanes), point_size = odd_lines(rows.size() * pitch);
  const Scratch<> sums(kPoints * point_size);

  int pixels[kMostTiles];
  Index offsets[kLine];
  for (int i = 0; i < kMostTiles; ++i) pixels[i] = i * kLine;
  for (int i = 0; i < kLine; ++i) offsets[i] = i * pitch;

  const Index down = ceil_div(gradient.shape[2], 4), across = ceil_div(gradient.shape[3], 4);
  const Index top = call.integer("pads", 2), left = call.integer("pads", 3);
  const Range all{0, gradient.shape[0] * gradient.shape[1] * down * across};
  const Range slice = all.part(task.slice, call.integer("tile_slices"));
  const Index passes = ceil_div(slice.size(), kMostTiles);
  for (Index pass = 0; pass < passes; ++pass) {
    const Range tiles = slice.part(pass, passes);
    for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
      const Index plane = tile / (down * across), h = tile / across % down * 4, w = tile % across * 4;
      x.set(tile - tiles.begin, plane, h - top, w - left);
      dy.set(tile - tiles.begin, plane, h, w);
    }
    const Products products{std::span(pixels, tiles.size()), kPanel, dy.kStripSize, pitch, pass == 0};
    for (int point = 0; point < kPoints; ++point) {
      for (Index row = 0; row < rows.size(); row += kLine) {
        products.add(x.at(row / kLine, point), dy.at(0, point),
                     std::span(offsets, std::min<Index>(kLine, rows.size() - row)),
                     &sums[point * point_size + row * pitch]);
      }
    }
  }
  return finish(sums.data(), point_size, pitch, rows.size(), columns.size(),
                task.dw + rows.begin * outputs.channels + columns.begin, inputs.per_group, outputs.channels);
}

}  // namespace

KERNEL(winograd_filter_gradient) {
  const Index groups = call.integer("groups"), channels = call.input("x").shape[4], filters = call.input("dy").shape[4];
  const Strips inputs{channels, channels / groups, kLine}, outputs{filters, filters / groups, kPanel};
  Magnitudes magnitudes;
  std::mutex mutex;
  sum_slices(call.outputs[0], call.integer("tile_slices"), inputs, outputs, 128, [&](const Task& task) {
    for (Index group = task.groups.begin; group < task.groups.end; ++group) {
      const Magnitudes found = run(call, inputs, outputs, task, group);
      const std::lock_guard lock(mutex);
      magnitudes.include(found);
    }
  });
  if (!magnitudes.are_sound()) direct(call);
}

}  // namespace c2jax::filter_gradient
