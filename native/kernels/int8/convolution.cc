// Int8 convolution, with or without groups, as the product of each pixel's patch and panels of filters.
//
// Levels x multiply the signed bytes w - 128. What the zero points add to that is a term for each patch and one for
// each filter:  sum((x - x_zero) (w - w_zero)) = sum(x (w - 128)) + (128 - w_zero) sum(x) - x_zero sum(w - w_zero).
#include "pool.h"
#include "scratch.h"
#include "tile.h"
#include "window.h"

namespace c2jax {
namespace {

using Word = std::uint32_t;  // as much of a patch, or of a filter, as one lane multiplies at once
using Weight = std::int8_t;

// The instruction that multiplies bytes without VNNI saturates, so there they are widened to 16 bits.
struct Pairs {
  static constexpr int kDepth = 2;
  static constexpr Word kOnes = 0x00010001;
  static INLINE Sums words(const auto* from) { return widen_pairs(from); }
  static INLINE Sums add_dot(Sums sum, Sums x, Sums w) { return sum + dot_pairs(x, w); }
};

struct Quads {
  static constexpr int kDepth = 4;
  static constexpr Word kOnes = 0x01010101;
  static INLINE Sums words(const auto* from) { return read<Sums>(from); }
  static INLINE Sums add_dot(Sums sum, Sums x, Sums w) { return add_dot_quads(sum, x, w); }
};

constexpr Index kChunk = 4 * kLanes;

// Reads and writes whole chunks where the source goes on for long enough. Most runs are too short to repay a call.
INLINE void copy_run(Level* to, const Level* from, Index count, const Level* end) {
  if (end - from < count + kChunk) return void(std::memcpy(to, from, count));
  for (Index i = 0; i < count; i += kChunk) write(to + i, read<Sums>(from + i));
}

// Stops the compiler from regrouping an unrolled sum, for which it has no registers.
INLINE Sums pinned(Sums sum) {
#if defined(__SSE2__) && !defined(EMULATE_512)
  asm volatile("" : "+v"(sum));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(sum));
#endif
  return sum;
}

// `Rows` patches times a panel. Meanwhile it prefetches a quarter as much as it reads, from `ahead` on.
template <class Dot, int Rows, int Vectors>
void multiply(const Word* patches, Index stride, Index words, const Weight* panel, const Weight* ahead, Sums (*to)[2]) {
  constexpr int kVector = kLanes * Dot::kDepth;
  Sums sums[Rows][Vectors] = {};
  const Word* rows[Rows];
  UNROLL for (int row = 0; row < Rows; ++row) rows[row] = patches + row * stride;
  const auto add_word = [&](Index k) INLINED {
    Sums w[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) w[v] = Dot::words(panel + (2 * k + v) * kVector);
    UNROLL for (int row = 0; row < Rows; ++row) {
      const Sums x = Sums{} + rows[row][k];
      UNROLL for (int v = 0; v < Vectors; ++v) sums[row][v] = pinned(Dot::add_dot(sums[row][v], x, w[v]));
    }
  };
  constexpr int kUnrolled = Rows == kRows && Vectors == 2 ? std::min(128 / kVector, 8) : 1;
  Index k = 0;
  for (; k + kUnrolled <= words; k += kUnrolled) {
    __builtin_prefetch(ahead + k * (kVector / 2), 0, 2);
    UNROLL for (int i = 0; i < kUnrolled; ++i) add_word(k + i);
  }
  for (; k < words; ++k) add_word(k);
  UNROLL for (int row = 0; row < Rows; ++row) {
    UNROLL for (int v = 0; v < 2; ++v) to[row][v] = sums[row][v % Vectors];
  }
}

template <class Dot>
class Convolution : Sliding {
 public:
  explicit Convolution(const Call& call)
      : Sliding(call),
        requantizer_(call),
        w_(call.input("w")),
        w_zero_(call.integer("w_zero")),
        groups_(w_.shape[0]),
        filters_(call.outputs[0].shape[3] / groups_),
        depth_(taps() * channels / groups_),
        stride_(round_up(depth_, kVector) / Dot::kDepth + kLanes) {}

  void run() const {
    const Index pixels = images * down.outputs * across.outputs, tiles = ceil_div(pixels, kRows);
    // Threads share out the larger of the two operands.
    const Index panels = w_.shape[1], wanted = filters_ > pixels ? threads() : ceil_div(threads(), tiles);
    const Index parts = std::min(ceil_div(panels, 2), ceil_div(wanted, groups_));
    // A block's patches stay in the second-level cache while the panels go by.
    const Index most = std::clamp<Index>((128 << 10) / (kRows * stride_ * sizeof(Word)), kMostTiles / 2, kMostTiles);
    const Index blocks = std::min(tiles, round_up(ceil_div(tiles, most), ceil_div(threads(), parts)));
    const Index cost = pixels / blocks * (filters_ / parts) * (1 + depth_ / 16);
    parallel_ranges(parts * blocks * groups_, cost, [&](Index first, Index last) {
      Scratch<Word> patches(ceil_div(tiles, blocks) * kRows * stride_);
      Scratch<Level> gathered(kRows * (depth_ + kChunk));
      Word terms[kMostTiles * kRows];
      for (Index task = first; task < last; ++task) {
        const Index group = task % groups_, block = task / groups_ % blocks, part = task / groups_ / blocks;
        const Index top = tiles * block / blocks * kRows;
        const Index rows = std::min(tiles * (block + 1) / blocks * kRows, pixels) - top;
        make_patches(top, rows, group, gathered.data(), patches.data(), terms);
        for (Index panel = panels * part / parts; panel < panels * (part + 1) / parts; ++panel) {
          apply_panel(top, rows, group, panel * kPanel, patches.data(), terms);
        }
      }
    });
  }

 private:
  static constexpr Index kVector = kLanes * Dot::kDepth, kMostTiles = 60 / kRows;

  // Copies the levels under one window to `patch`, which has a chunk to spare.
  INLINE const Level* gather(Index image, Index row, Index column, Index group, Index inputs, Level* patch) const {
    const Level* end = pixel(images, 0, 0);
    const Index left = across.source(column, 0);
    const bool joined = (across.kernel == 1 || (groups_ == 1 && across.dilation == 1)) && across.holds(left) &&
                        across.holds(left + across.kernel - 1);
    const Index runs = joined ? 1 : across.kernel, length = joined ? across.kernel * inputs : inputs;
    Level* to = patch;
    for (Index i = 0; i < down.kernel; ++i) {
      for (Index j = 0; j < runs; ++j, to += length) {
        const Index r = down.source(row, i), c = left + j * across.dilation;
        if (!down.holds(r) || !across.holds(c)) {
          std::memset(to, x_zero, length);
          continue;
        }
        copy_run(to, pixel(image, r, c) + group * inputs, length, end);
      }
    }
    return patch;
  }

  // Writes the patches of some pixels as words, and the term of each.
  void make_patches(Index top, Index rows, Index group, Level* gathered, Word* patches, Word* terms) const {
    const Index whole = (depth_ - 1) / kVector * kVector, inputs = channels / groups_;
    Level wanted[kVector] = {};
    std::memset(wanted, 255, depth_ - whole);
    const Sums last = Dot::words(wanted), ones = Sums{} + Dot::kOnes;
    // Where each pixel is its own patch, all but the last few can be read as they lie.
    const bool pointwise = down.is_identity() && across.is_identity();
    const Index in_place = pointwise ? images * down.size * across.size - ceil_div(kChunk, channels) : 0;
    Index column = top % across.outputs, row = top / across.outputs % down.outputs;
    Index image = top / across.outputs / down.outputs;
    for (Index done = 0; done < rows; done += kRows) {
      // A few at a time, since reading what was only just written, in other pieces, stalls.
      const Index count = std::min<Index>(kRows, rows - done);
      const Level* levels[kRows];
      for (Index i = 0; i < count; ++i) {
        const Index at = top + done + i;
        levels[i] = at < in_place ? x + at * channels + group * inputs
                                  : gather(image, row, column, group, inputs, gathered + i * (depth_ + kChunk));
        if (++column == across.outputs) column = 0, ++row;
        if (row == down.outputs) row = 0, ++image;
      }
      for (Index i = 0; i < count; ++i) {
        Word* to = patches + (done + i) * stride_;
        Sums sums = {};
        const auto keep = [&](Sums words) INLINED {
          write(to, words), to += kLanes;
          sums = Dot::add_dot(sums, words, ones);
        };
        for (Index k = 0; k < whole; k += kVector) keep(Dot::words(levels[i] + k));
        keep(Dot::words(levels[i] + whole) & last);
        terms[done + i] = (128 - w_zero_) * total(sums);
      }
    }
  }

  void apply_panel(Index top, Index rows, Index group, Index filter, const Word* patches, const Word* terms) const {
    const Index words = ceil_div(depth_, Dot::kDepth), bytes = w_.shape[2] * Dot::kDepth;
    const Index output = group * filters_ + filter, outputs = groups_ * filters_, count = filters_ - filter;
    const Weight* panel = w_.as<Weight>() + (group * w_.shape[1] + filter / kPanel) * bytes;
    const Requantizer requantize = requantizer_;
    const auto starts = requantize.starts(panel + words * kPanel * Dot::kDepth, output, count);
    Sums sums[kRows][2];
    Level* to = y + top * outputs + output;
    for (Index done = 0; done < rows; done += kRows) {
      const Index height = std::min<Index>(kRows, rows - done);
      const Weight* ahead = panel + bytes + std::min<Index>(done / kRows, 3) * (bytes / 4);
      with_constant<kRows>(height, [&](auto n) INLINED {
        const auto product = count > kLanes ? multiply<Dot, n, 2> : multiply<Dot, n, 1>;
        product(patches + done * stride_, stride_, words, panel, ahead, sums);
      });
      for (Index i = 0; i < height; ++i, to += outputs) {
        const Sums term = Sums{} + terms[done + i];
        write(to, requantize(sums[i][0] + starts[0] + term, sums[i][1] + starts[1] + term), count);
      }
    }
  }

  Requantizer requantizer_;
  Tensor w_;  // for each group and panel, [words][kPanel] and then each filter's sum
  Word w_zero_;
  Index groups_, filters_, depth_;  // a group's filters, and the levels in a patch
  Index stride_;                    // words from one patch to the next
};

}  // namespace

KERNEL(int8_convolution) {
  if constexpr (kLanes == 16) {
    if (call.input("w").itemsize == Quads::kDepth) return Convolution<Quads>(call).run();
  }
  Convolution<Pairs>(call).run();
}

}  // namespace c2jax
