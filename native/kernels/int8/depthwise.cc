// Int8 convolution with one filter for each channel. A lane multiplies two rows of the window at once.
#include "pool.h"
#include "scratch.h"
#include "window.h"

namespace c2jax {
namespace {

constexpr int kPixels = kRegisters / 4;

struct Pixel {
  Sums pairs[2];  // for `kLevels` channels, the levels of two rows as 16-bit numbers
};

INLINE Pixel paired(Levels above, Levels below) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) INLINED {
    const Levels low = __builtin_shufflevector(above, below, (Lane / 2 + Lane % 2 * kLevels)...);
    const Levels high = __builtin_shufflevector(above, below, (kLanes + Lane / 2 + Lane % 2 * kLevels)...);
    return Pixel{
        {widen_pairs(reinterpret_cast<const Level*>(&low)), widen_pairs(reinterpret_cast<const Level*>(&high))}};
  }(std::make_integer_sequence<int, kLevels>());
}

class Depthwise : Sliding {
 public:
  explicit Depthwise(const Call& call)
      : Sliding(call),
        requantizer_(call),
        w_(call.input("w").as<std::uint32_t>()),
        pairs_(ceil_div(down.kernel, 2)),
        width_((across.outputs - 1) * across.stride + (across.kernel - 1) * across.dilation + 1) {}

  void run() const {
    const Index line = across.outputs * channels;
    parallel_ranges(images * down.outputs, line * taps() / 4, [&](Index first, Index last) {
      Scratch<Pixel> band(pairs_ * width_);
      std::fill_n(band.data(), pairs_ * width_, paired(Levels{} + x_zero, Levels{} + x_zero));
      for (Index at = first; at < last; ++at) {
        const Index image = at / down.outputs, row = at % down.outputs;
        for (Index channel = 0; channel < channels; channel += kLevels) {
          fill_band(image, row, channel, band.data());
          filter(band.data(), channel, y + at * line + channel);
        }
      }
    });
  }

 private:
  // Pairs up the rows under one row of outputs. With their padding in place, no window needs to be checked.
  INLINE void fill_band(Index image, Index row, Index channel, Pixel* band) const {
    const Index begin = std::max<Index>(across.pad, 0), pixels = std::min(across.pad + across.size, width_) - begin;
    const Level* end = pixel(images, 0, 0);
    const Levels zeros = Levels{} + x_zero;
    for (Index pair = 0; pair < pairs_ && pixels > 0; ++pair) {
      const Level* from[2];
      Index steps[2], count = kLevels;
      UNROLL for (int i = 0; i < 2; ++i) {
        const Index source = down.source(row, 2 * pair + i);
        const bool inside = 2 * pair + i < down.kernel && down.holds(source);
        from[i] = inside ? pixel(image, source, begin - across.pad) + channel : reinterpret_cast<const Level*>(&zeros);
        steps[i] = inside ? channels : 0;
        if (inside && end - from[i] < (pixels - 1) * channels + kLevels) count = channels - channel;
      }
      Pixel* to = band + pair * width_ + begin;
      const auto fill = [&](Index lanes) INLINED {
        for (Index i = 0; i < pixels; ++i) {
          const Pixel both =
              paired(read<Levels>(from[0] + i * steps[0], lanes), read<Levels>(from[1] + i * steps[1], lanes));
          to[i].pairs[0] = both.pairs[0], to[i].pairs[1] = both.pairs[1];
        }
      };
      count >= kLevels ? fill(kLevels) : fill(count);  // only at the end of x must a vector stop short
    }
  }

  // One row of outputs, for `kLevels` channels.
  INLINE void filter(const Pixel* band, Index channel, Level* line) const {
    const Index step = channels, count = step - channel, outputs = across.outputs, stride = across.stride;
    const Requantizer requantize = requantizer_;
    const std::uint32_t* filters = w_ + channel * (pairs_ * across.kernel + 1);
    const auto starts = requantize.starts(filters + pairs_ * across.kernel * kLevels, channel, count);
    const auto tile = [&]<int Pixels>(Index column) INLINED {
      Sums sums[Pixels][2];
      UNROLL for (int p = 0; p < Pixels; ++p) sums[p][0] = starts[0], sums[p][1] = starts[1];
      const std::uint32_t* w = filters;
      for (Index pair = 0; pair < pairs_; ++pair) {
        const Pixel* from = band + pair * width_ + column * stride;
        for (Index j = 0; j < across.kernel; ++j, w += kLevels, from += across.dilation) {
          UNROLL for (int v = 0; v < 2; ++v) {
            const Sums weights = read<Sums>(w + v * kLanes);
            UNROLL for (int p = 0; p < Pixels; ++p) sums[p][v] += dot_pairs(from[p * stride].pairs[v], weights);
          }
        }
      }
      UNROLL for (int p = 0; p < Pixels; ++p) {
        write(line + (column + p) * step, requantize(sums[p][0], sums[p][1]), count);
      }
    };
    if (outputs < kPixels) {
      for (Index column = 0; column < outputs; ++column) tile.template operator()<1>(column);
      return;
    }
    for (Index column = 0; column < outputs; column += kPixels) {  // the last tile overlaps the one before
      tile.template operator()<kPixels>(std::min(column, outputs - kPixels));
    }
  }

  Requantizer requantizer_;
  const std::uint32_t* w_;  // for each `kLevels` channels, w - w_zero as [pairs_][columns][kLevels], and then its sums
  Index pairs_, width_;     // the size of a band
};

}  // namespace

KERNEL(int8_depthwise) { Depthwise(call).run(); }

}  // namespace c2jax
