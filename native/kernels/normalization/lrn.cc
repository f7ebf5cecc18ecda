// Local response normalization, x / s**0.75, and its gradient.
#include "channels.h"

namespace c2jax {
namespace {

INLINE Vec power(Vec s) {
  const Vec inverse_root = 1 / sqrt(s);
  return inverse_root * sqrt(inverse_root);
}

// A tensor is cut into slabs, each of all the channels of a few pixels. A buffer holds one, with zeros around the
// channels. A slab's rows are its pixels in NHWC, and its channels in NCHW.
class Slabs {
 public:
  explicit Slabs(const Call& call)
      : shape_(call.input("x"), call.integer("axis")),
        size_(call.integer("size")),
        last_(shape_.inner == 1),
        gap_(last_ ? 1 : kPixels),
        pitch_(last_ ? shape_.count + size_ : kPixels),
        across_(ceil_div(last_ ? shape_.outer : shape_.inner, kPixels)),
        bias_(call.real("bias")),
        weight_(call.real("weight")) {}

  // Calls `body(each, first, second)` with two buffers. `each(visit)` calls `visit(offset, place in a buffer, count)`.
  template <class Body>
  void run(const Body& body) const {
    const Index floats = kPixels * (shape_.count + 2 * size_ + 1);
    parallel_ranges(last_ ? across_ : shape_.outer * across_, 4 * floats, [&](Index first, Index last) {
      const Scratch<> buffers(2 * floats);
      std::fill_n(buffers.data(), 2 * floats, 0);
      for (Index slab = first; slab < last; ++slab) {
        const Index pixel = slab % across_ * kPixels, step = last_ ? shape_.count : shape_.inner;
        const Index start = last_ ? pixel * step : slab / across_ * shape_.count * step + pixel;
        const Index pixels = std::min(kPixels, (last_ ? shape_.outer : shape_.inner) - pixel);
        const Index rows = last_ ? pixels : shape_.count, length = last_ ? shape_.count : pixels;
        const auto each = [&](const auto& visit) INLINED {
          for (Index row = 0; row < rows; ++row) {
            for_vectors(length, [&](Index i, Index n) INLINED { visit(start + row * step + i, row * pitch_ + i, n); });
          }
        };
        body(each, &buffers[size_ * gap_], &buffers[floats + size_ * gap_]);
      }
    });
  }

  INLINE Vec scale(const float* squares, Index n) const { return bias_ + weight_ * sum(squares, (size_ - 1) / 2, n); }

  // The sum over the channels in whose windows a channel lies.
  INLINE Vec transposed(const float* values, Index n) const { return weight_ * sum(values, size_ / 2, n); }

 private:
  static constexpr Index kPixels = 32;

  INLINE Vec sum(const float* values, Index before, Index n) const {
    Vec total = {};
    for (Index k = 0; k < size_; ++k) total += load(values + (k - before) * gap_, n);
    return total;
  }

  Channels shape_;
  Index size_;
  bool last_;  // whether the channels come last
  Index gap_, pitch_, across_;
  float bias_, weight_;
};

}  // namespace

// With `scales`, it gives s instead.
KERNEL(lrn) {
  const Slabs slabs(call);
  const bool scales = call.integer("scales");
  const float* x = call.input("x").as();
  float* y = call.outputs[0].as();
  slabs.run([&](const auto& each, float* squares, float*) {
    each([=](Index at, Index i, Index n) INLINED { store(squares + i, load(x + at, n) * load(x + at, n), n); });
    each([=](Index at, Index i, Index n) INLINED {
      const Vec s = slabs.scale(squares + i, n);
      store(y + at, scales ? s : load(x + at, n) * power(s), n);
    });
  });
}

KERNEL(lrn_gradient) {
  const Slabs slabs(call);
  const float *x = call.input("x").as(), *dy = call.input("dy").as();
  float* dx = call.outputs[0].as();
  slabs.run([&](const auto& each, float* squares, float* ratios) {
    each([=](Index at, Index i, Index n) INLINED { store(squares + i, load(x + at, n) * load(x + at, n), n); });
    each([=](Index at, Index i, Index n) INLINED {
      const Vec s = slabs.scale(squares + i, n), direct = load(dy + at, n) * power(s);
      store(dx + at, direct, n);
      store(ratios + i, direct * load(x + at, n) / s + (s - s), n);  // an infinite s has no gradient
    });
    each([=](Index at, Index i, Index n) INLINED {
      store(dx + at, load(dx + at, n) - 1.5f * load(x + at, n) * slabs.transposed(ratios + i, n), n);
    });
  });
}

}  // namespace c2jax
