// The gradient of a filter whose groups have 1, 2, 4 or 8 channels in and out, so that a vector holds whole groups.
#include "boxes.h"
#include "pool.h"
#include "swap.h"

namespace c2jax::filter_gradient {
namespace {

constexpr int kTaps = 9;

// One vector of channels, for a few taps.
template <int Taps>
__attribute__((noinline)) void sum_products(const float* x, const float* dy, std::span<const int> windows,
                                            const int* taps, Vec* totals) {
  const float* under[Taps];
  Vec sums[Taps];
  UNROLL for (int i = 0; i < Taps; ++i) under[i] = x + taps[i], sums[i] = Vec{};
  for (const Index window : windows) {
    const Vec weight = load(dy);
    UNROLL for (int i = 0; i < Taps; ++i) sums[i] += load(under[i] + window) * weight;
    dy += kLine;
  }
  UNROLL for (int i = 0; i < Taps; ++i) totals[i] = sums[i];
}

void swap_all(float* dy, Index pixels, Index bit) {
  const auto swap = [&]<int Bit>() {
    for (float* at = dy; at < dy + pixels * kLine; at += kLine) store(at, swap_lanes<Bit>(load(at)));
  };
  bit == 1 ? swap.operator()<1>() : bit == 2 ? swap.operator()<2>() : swap.operator()<4 % kLanes>();
}

// From [tap][bits][input] to [tap][input in its group][output], where the output is `input ^ bits`.
void unswap(float* dw, Index taps, Index size, Index channels) {
  parallel_ranges(taps, size * channels, [&](Index begin, Index end) {
    for (float* tap = dw + begin * size * channels; tap < dw + end * size * channels; tap += size * channels) {
      const std::vector<float> sums(tap, tap + size * channels);
      for (Index bits = 0; bits < size; ++bits) {
        for (Index i = 0; i < channels; ++i) tap[(i & (size - 1)) * channels + (i ^ bits)] = sums[bits * channels + i];
      }
    }
  });
}

}  // namespace

// Each turn pairs lane `i` of `x` with lane `i ^ bits` of `dy`.
KERNEL(depthwise_filter_gradient) {
  const Tensor dw = call.outputs[0];
  const Index channels = dw.shape.back(), size = dw.shape.last(2)[0];
  const Range taps{0, dw.size() / (size * channels)};
  const Index passes = ceil_div(taps.end, kTaps);
  const Strips lines{channels, kLine, kLine};
  for_boxes(call, lines, lines, 64, [&](const Task& task, const Packed& x, const Packed& dy, bool is_first) {
    const Index first = task.groups.begin * kLine;
    for (Index channel = first; channel < std::min(channels, task.groups.end * kLine); channel += kLanes) {
      const Index strip = (channel - first) / kLine, lane = channel % kLine, count = channels - channel;
      for (Index turn = 0; turn < size; ++turn) {
        const Index bits = turn ^ turn >> 1;  // a Gray code, so that one swap leads to the next turn
        if (turn) swap_all(dy.strip(strip) + lane, x.windows().size(), turn & -turn);
        for (Index pass = 0; pass < passes; ++pass) {
          const Range some = taps.part(pass, passes);
          Vec sums[kTaps];
          with_constant<kTaps>(some.size(), [&](auto n) {
            sum_products<n>(x.strip(strip) + lane, dy.strip(strip) + lane, x.windows(), &x.taps()[some.begin], sums);
          });
          for (Index i = 0; i < some.size(); ++i) {
            float* to = task.dw + ((some.begin + i) * size + bits) * channels + channel;
            store(to, is_first ? sums[i] : sums[i] + load(to, count), count);
          }
        }
      }
    }
  });
  if (size > 1) unswap(dw.as(), taps.end, size, channels);
}

}  // namespace c2jax::filter_gradient
