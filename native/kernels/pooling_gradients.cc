// The gradients of pooling, for channels-last images. Each pixel sums over the windows that cover it.
#include "channels.h"

namespace c2jax {
namespace {

// Some adjacent positions along one axis.
struct Span {
  Index begin, end;
};

struct Axis {
  Index pixels = 1, windows = 1, kernel = 1, stride = 1, pad = 0;

  Span pixels_of(Index window) const {
    const Index start = window * stride - pad;
    return {std::max<Index>(start, 0), std::min(start + kernel, pixels)};
  }

  Span windows_over(Index pixel) const {
    const Index at = pixel + pad;
    return {at < kernel ? 0 : (at - kernel) / stride + 1, at < 0 ? 0 : std::min(at / stride + 1, windows)};
  }
};

// Images of one or two spatial axes get leading axes of length 1.
struct Pooling {
  Index batch, channels;
  Axis axes[3];

  Pooling(const Call& call, const Tensor& images, const Tensor& pooled)
      : batch(images.shape.front()), channels(images.shape.back()) {
    const int rank = images.shape.size() - 2;
    for (int i = 0; i < rank; ++i) {
      axes[3 - rank + i] = {images.shape[i + 1], pooled.shape[i + 1], call.integer("window", i),
                            call.integer("strides", i), call.integer("pads", i)};
    }
  }
};

// For each pixel, sums `term(own, other, count)` over its windows; or for each window, over its pixels. Those are the
// offsets of one vector in either tensor. `finish(own, count, sum)` takes the result.
template <bool ForPixels, class Term, class Finish>
void sum_overlaps(const Pooling& pooling, const Term& shared_term, const Finish& shared_finish) {
  Index own[3], other[3], overlaps = 1;
  std::vector<Span> spans[3];
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = pooling.axes[i];
    own[i] = ForPixels ? axis.pixels : axis.windows, other[i] = ForPixels ? axis.windows : axis.pixels;
    for (Index at = 0; at < own[i]; ++at) spans[i].push_back(ForPixels ? axis.windows_over(at) : axis.pixels_of(at));
    overlaps *= std::min(other[i], ForPixels ? ceil_div(axis.kernel, axis.stride) : axis.kernel);
  }
  const Index channels = pooling.channels, pixels = pooling.batch * own[0] * own[1] * own[2];
  parallel_ranges(pixels, overlaps * channels, [&, channels](Index first, Index last) {
    const Term term = shared_term;  // copies of its own stay in registers
    const Finish finish = shared_finish;
    std::vector<Index> rows;  // where the other tensor's rows start
    for (Index row = first / own[2]; row * own[2] < last; ++row) {
      const Index image = row / (own[0] * own[1]), start = row * own[2];
      const Span depth = spans[0][row / own[1] % own[0]], height = spans[1][row % own[1]];
      rows.clear();
      for (Index z = depth.begin; z < depth.end; ++z) {
        for (Index y = height.begin; y < height.end; ++y) {
          rows.push_back(((image * other[0] + z) * other[1] + y) * other[2] * channels);
        }
      }
      for (Index pixel = std::max(first, start); pixel < std::min(last, start + own[2]); ++pixel) {
        const Index left = spans[2][pixel - start].begin * channels, right = spans[2][pixel - start].end * channels;
        for_runs<4>(channels, [&]<int Vectors>(Index c, Index count) INLINED {
          const Index at = pixel * channels + c;
          Vec sums[Vectors] = {};
          for (Index from : rows) {
            for (Index i = from + left + c; i < from + right; i += channels) {
              UNROLL for (int v = 0; v < Vectors; ++v) sums[v] += term(at + v * kLanes, i + v * kLanes, count);
            }
          }
          UNROLL for (int v = 0; v < Vectors; ++v) finish(at + v * kLanes, count, sums[v]);
        });
      }
    }
  });
}

}  // namespace

// Each window's cotangent, divided by the number of its maxima.
KERNEL(share_among_maxima) {
  const float *x = call.input("x").as(), *y = call.input("y").as(), *dy = call.input("dy").as();
  float* shares = call.outputs[0].as();
  sum_overlaps<false>(
      Pooling(call, call.input("x"), call.input("y")),
      [=](Index window, Index pixel, Index n)
          INLINED { return load(x + pixel, n) == load(y + window, n) ? splat(1) : Vec{}; },
      [=](Index window, Index n, Vec maxima)
          INLINED { store(shares + window, load(dy + window, n) / at_least(maxima, splat(1)), n); });
}

// Every maximum of a window gets all of its cotangent.
KERNEL(max_pool_gradient) {
  const float *x = call.input("x").as(), *y = call.input("y").as(), *dy = call.input("dy").as();
  float* dx = call.outputs[0].as();
  sum_overlaps<true>(
      Pooling(call, call.outputs[0], call.input("dy")),
      [=](Index pixel, Index window, Index n) INLINED {
        const Vec seed = load(dy + window, n);
        return load(x + pixel, n) == load(y + window, n) ? seed : Vec{};
      },
      [=](Index pixel, Index n, Vec sum) INLINED { store(dx + pixel, sum, n); });
}

KERNEL(sum_pool_gradient) {
  const float *dy = call.input("dy").as(), scale = call.real("scale");
  float* dx = call.outputs[0].as();
  sum_overlaps<true>(
      Pooling(call, call.outputs[0], call.input("dy")),
      [=](Index, Index window, Index n) INLINED { return load(dy + window, n); },
      [=](Index pixel, Index n, Vec sum) INLINED { store(dx + pixel, sum * scale, n); });
}

}  // namespace c2jax
