// Int8 convolution with one filter for each channel.
#include "pool.h"
#include "scratch.h"
#include "window.h"

namespace c2jax {
namespace {

constexpr int kPixels = kRegisters / 4;

class Depthwise : Sliding {
 public:
  explicit Depthwise(const Call& call)
      : Sliding(call),
        requantizer_(call),
        w_(call.input("w").as<std::uint32_t>()),
        padded_(call.input("w").shape[1]),
        width_((across.outputs - 1) * across.stride + (across.kernel - 1) * across.dilation + 1) {}

  void run() const {
    const Index line = across.outputs * channels;
    parallel_ranges(images * down.outputs, line * taps() / 4, [&](Index first, Index last) {
      const Index bytes = down.kernel * width_ * channels + kLevels;
      Scratch<Level> band(bytes);
      std::memset(band.data(), x_zero, bytes);
      for (Index row = first; row < last; ++row) {
        fill_band(row / down.outputs, row % down.outputs, band.data());
        for (Index channel = 0; channel < channels; channel += kLevels) filter(band.data(), channel, y + row * line);
      }
    });
  }

 private:
  // Copies the rows under one row of outputs. With their padding in place, no window needs to be checked.
  void fill_band(Index image, Index row, Level* band) const {
    const Index begin = std::max<Index>(across.pad, 0), end = std::min(across.pad + across.size, width_);
    for (Index i = 0; i < down.kernel && begin < end; ++i) {
      Level* to = band + (i * width_ + begin) * channels;
      const Index source = down.source(row, i), bytes = (end - begin) * channels;
      down.holds(source) ? std::memcpy(to, pixel(image, source, begin - across.pad), bytes)
                         : std::memset(to, x_zero, bytes);
    }
  }

  // One row of outputs, for `kLevels` channels.
  void filter(const Level* band, Index channel, Level* line) const {
    const Index count = channels - channel, step = across.stride * channels;
    const Requantizer requantize = requantizer_;
    const Sums starts[] = {requantize.start(channel, count), requantize.start(channel + kLanes, count - kLanes)};
    const auto tile = [&]<int Pixels>(Index column) INLINED {
      Sums sums[Pixels][2];
      UNROLL for (int p = 0; p < Pixels; ++p) sums[p][0] = starts[0], sums[p][1] = starts[1];
      const std::uint32_t* w = w_ + channel;
      for (Index i = 0; i < down.kernel; ++i) {
        const Level* from = band + i * width_ * channels + column * step + channel;
        for (Index j = 0; j < across.kernel; ++j, w += padded_, from += across.dilation * channels) {
          UNROLL for (int v = 0; v < 2; ++v) {
            const Sums weights = read<Sums>(w + v * kLanes);
            UNROLL for (int p = 0; p < Pixels; ++p) sums[p][v] +=
                dot_pairs(widen(from + p * step + v * kLanes), weights);
          }
        }
      }
      UNROLL for (int p = 0; p < Pixels; ++p) {
        write(line + (column + p) * channels + channel, requantize(sums[p][0], sums[p][1]), count);
      }
    };
    if (across.outputs < kPixels) {
      for (Index column = 0; column < across.outputs; ++column) tile.template operator()<1>(column);
      return;
    }
    for (Index column = 0; column < across.outputs; column += kPixels) {  // the last tile overlaps the one before
      tile.template operator()<kPixels>(std::min(column, across.outputs - kPixels));
    }
  }

  Requantizer requantizer_;
  const std::uint32_t* w_;  // w - w_zero as [taps][padded_]
  Index padded_, width_;    // channels in whole vectors, and the pixels across a band
};

}  // namespace

KERNEL(int8_depthwise) { Depthwise(call).run(); }

}  // namespace c2jax
