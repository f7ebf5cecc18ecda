// Loops over a tensor whose values go by channel, be it NHWC or NCHW.
#pragma once

#include <array>

#include "pool.h"
#include "scratch.h"
#include "vec.h"

namespace c2jax {

// Calls `body<Vectors>(c, count)` on runs of one pixel's channels: `Most` whole vectors, or one of `count` lanes.
template <int Most, class Body>
INLINE void for_runs(Index channels, const Body& body) {
  Index c = 0;
  for (; c + Most * kLanes <= channels; c += Most * kLanes) body.template operator()<Most>(c, kLanes);
  for_vectors(channels - c, [&](Index i, Index count) INLINED { body.template operator()<1>(c + i, count); });
}

// A tensor, seen as [outer, channels, inner].
struct Channels {
  Index outer = 1, count, inner = 1;

  Channels(const Tensor& x, Index axis) : count(x.shape[axis]) {
    for (Index i = 0; i < axis; ++i) outer *= x.shape[i];
    inner = x.size() / (outer * count);
  }

  Index samples() const { return outer * inner; }
};

// One vector of a tensor. It knows the channel of each of its lanes.
template <bool OneChannel>
struct Lanes {
  Index offset, count, channel;

  INLINE Vec read(const float* tensor) const { return load(tensor + offset, count); }
  INLINE void write(float* tensor, Vec v) const { store(tensor + offset, v, count); }
  INLINE Vec of(const float* per_channel) const {
    return OneChannel ? splat(per_channel[channel]) : load(per_channel + channel, count);
  }
};

// Calls `body(lanes)` on every vector.
template <class Body>
void map_channels(Channels shape, const Body& shared) {
  constexpr Index kRun = 4096;
  const Index channels = shape.count, inner = shape.inner, runs = ceil_div(inner, kRun);
  if (inner == 1) {
    return parallel_ranges(shape.outer, channels, [&, channels](Index first, Index last) {
      const Body body = shared;  // a copy of its own stays in registers
      for (Index row = first; row < last; ++row) {
        for_vectors(channels, [&](Index c, Index n) INLINED { body(Lanes<false>{row * channels + c, n, c}); });
      }
    });
  }
  parallel_ranges(shape.outer * channels * runs, inner / runs, [&](Index first, Index last) {
    const Body body = shared;
    for (Index run = first; run < last; ++run) {
      const Index plane = run / runs, begin = run % runs * kRun, start = plane * inner + begin, c = plane % channels;
      for_vectors(std::min(kRun, inner - begin), [&](Index i, Index n) INLINED { body(Lanes<true>{start + i, n, c}); });
    }
  });
}

// Each channel's totals of the `Terms` vectors that `term(lanes)` gives. It is called once on every vector.
//
// Blocks of a fixed size are summed as floats, and their sums as doubles. So neither the size of the tensor nor the
// number of threads affects the rounding.
template <int Terms>
class ChannelSums {
 public:
  using Vecs = std::array<Vec, Terms>;

  template <class Term>
  ChannelSums(Channels shape, const Term& term)
      : shape_(shape),
        blocks_(ceil_div(shape.samples(), shape.inner == 1 ? kRows : kSamples)),
        pitch_(round_up(shape.count, kLanes)),
        totals_(Terms * pitch_) {
    const Scratch<> partial(blocks_ * Terms * pitch_);
    const Index width = shape.inner == 1 ? kColumns : 1, across = ceil_div(shape.count, width);
    const Index tasks = blocks_ * across;
    parallel_ranges(tasks, shape.samples() * shape.count / tasks, [&](Index first, Index last) {
      for (Index task = first; task < last; ++task) {
        const Index block = task / across, channel = task % across * width;
        float* sums = &partial[block * Terms * pitch_ + channel];
        shape.inner == 1 ? sum_rows(term, block, channel, sums) : sum_planes(term, block, channel, sums);
      }
    });
    parallel_ranges(shape.count, 4 * Terms * blocks_, [&](Index first, Index last) {
      for (int t = 0; t < Terms; ++t) {
        double* totals = &totals_[t * pitch_];
        std::fill(totals + first, totals + last, 0);
        for (Index block = 0; block < blocks_; ++block) {
          const float* sums = &partial[(block * Terms + t) * pitch_];
          for (Index c = first; c < last; ++c) totals[c] += sums[c];
        }
      }
    });
  }

  double operator()(int term, Index channel) const { return totals_[term * pitch_ + channel]; }

 private:
  static constexpr Index kRows = 256, kColumns = 512;  // a block of an NHWC tensor
  static constexpr Index kSamples = 2048;              // a block of one channel's planes
  static constexpr int kStrip = 4;                     // vectors that are summed apart, so that additions overlap

  static INLINE void add(Vecs& sums, const Vecs& terms) { UNROLL for (int t = 0; t < Terms; ++t) sums[t] += terms[t]; }

  template <class Term>
  void sum_rows(const Term term, Index block, Index left, float* sums) const {
    const Index channels = shape_.count, pitch = pitch_, width = std::min(kColumns, channels - left);
    for (int t = 0; t < Terms; ++t) std::fill_n(sums + t * pitch, round_up(width, kLanes), 0);
    const auto add_rows = [&](Index row, int rows) INLINED {
      for_vectors(width, [&](Index c, Index n) INLINED {
        const auto at = [&](int i) INLINED { return term(Lanes<false>{(row + i) * channels + left + c, n, left + c}); };
        Vecs strip = at(0);
        UNROLL for (int i = 1; i < rows; ++i) add(strip, at(i));
        UNROLL for (int t = 0; t < Terms; ++t) store(sums + t * pitch + c, load(sums + t * pitch + c) + strip[t]);
      });
    };
    Index row = block * kRows;
    const Index bottom = std::min(row + kRows, shape_.outer);
    for (; row + kStrip <= bottom; row += kStrip) add_rows(row, kStrip);
    for (; row < bottom; ++row) add_rows(row, 1);
  }

  template <class Term>
  void sum_planes(const Term term, Index block, Index channel, float* sums) const {
    const Index inner = shape_.inner, first = block * kSamples;
    Index left = std::min(kSamples, shape_.samples() - first), begin = first % inner;
    Vecs total = {};
    for (Index plane = first / inner * shape_.count + channel; left; plane += shape_.count, begin = 0) {
      const Index length = std::min(left, inner - begin), end = plane * inner + begin + length;
      Index at = end - length;
      for (; at + kStrip * kLanes <= end; at += kStrip * kLanes) {
        Vecs strip = term(Lanes<true>{at, kLanes, channel});
        UNROLL for (int i = 1; i < kStrip; ++i) add(strip, term(Lanes<true>{at + i * kLanes, kLanes, channel}));
        add(total, strip);
      }
      for_vectors(end - at, [&](Index i, Index n) INLINED {
        const Vecs terms = term(Lanes<true>{at + i, n, channel});
        UNROLL for (int t = 0; t < Terms; ++t) total[t] += lane_numbers() < int(n) ? terms[t] : Vec{};
      });
      left -= length;
    }
    for (int t = 0; t < Terms; ++t) sums[t * pitch_] = sum_of(total[t]);
  }

  Channels shape_;
  Index blocks_, pitch_;
  Scratch<double> totals_;
};

}  // namespace c2jax
