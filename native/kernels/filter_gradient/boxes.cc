#include "boxes.h"

namespace c2jax::filter_gradient {
namespace {

template <class Body>
void for_rows(const Point& size, const Body& body) {
  for (Index n = 0; n < size[0]; ++n) {
    for (Index d = 0; d < size[1]; ++d) {
      for (Index h = 0; h < size[2]; ++h) body(n, d, h);
    }
  }
}

Index volume(const Point& size) { return size[0] * size[1] * size[2] * size[3]; }

void set_grid(std::vector<int>& offsets, const Point& size, const Point& steps) {
  offsets.resize(volume(size));
  int* to = offsets.data();
  for_rows(size, [&](Index n, Index d, Index h) {
    for (Index w = 0; w < size[3]; ++w) *to++ = n * steps[0] + d * steps[1] + h * steps[2] + w * steps[3];
  });
}

Point packed_size(const Axes& axes, const Point& size) {
  return {axes[0].packed(size[0]), axes[1].packed(size[1]), axes[2].packed(size[2]), axes[3].packed(size[3])};
}

}  // namespace

Packed::Packed(const Tensor& image, const Axes& axes, std::vector<Range> strips, Index pitch)
    : image_(image),
      axes_(axes),
      strips_(std::move(strips)),
      pitch_(pitch),
      strip_size_(
          odd_lines(volume(packed_size(axes, {axes[0].box, axes[1].box, axes[2].box, axes[3].box})) * pitch + kLanes)),
      data_(strips_.size() * strip_size_) {}

void Packed::fill(const Point& first, const Point& size) {
  const Point packed = packed_size(axes_, size);
  if (size != size_) {
    Point steps, gaps, kernel;
    for (Index i = 3, apart = pitch_; i >= 0; apart *= packed[i--]) {
      steps[i] = axes_[i].step() * apart, gaps[i] = axes_[i].gap() * apart, kernel[i] = axes_[i].kernel;
    }
    set_grid(windows_, size_ = size, steps);
    set_grid(taps_, kernel, gaps);
  }
  find_runs(first[3], packed[3]);
  const auto shape = image_.shape;
  float* to = data_.data();
  for_rows(packed, [&](Index n, Index d, Index h) {
    n += first[0], d = axes_[1].source(first[1], d), h = axes_[2].source(first[2], h);
    const bool is_padding = d < 0 || d >= shape[1] || h < 0 || h >= shape[2];
    for (const Run& run : runs_) {
      if (is_padding || run.is_padding) {
        clear(run.count, to);
      } else {
        const Index pixel = ((n * shape[1] + d) * shape[2] + h) * shape[3] + run.first;
        copy(image_.as() + pixel * shape[4], run.step * shape[4], run.count, to);
      }
      to += run.count * pitch_;
    }
  });
}

void Packed::find_runs(Index first, Index size) {
  runs_.clear();
  for (Index i = 0; i < size; ++i) {
    const Index column = axes_[3].source(first, i);
    const bool is_padding = column < 0 || column >= image_.shape[3];
    if (Run* last = i ? &runs_.back() : nullptr; last && last->is_padding == is_padding) {
      if (last->count == 1 && column > last->first) last->step = column - last->first;
      if (is_padding || column == last->first + last->count * last->step) {
        ++last->count;
        continue;
      }
    }
    runs_.push_back({column, 1, 1, is_padding});
  }
}

// Here and in `clear`, a vector may reach into the next pixel, which is written later.
void Packed::copy(const float* from, Index step, Index count, float* to) const {
  const Index pitch = pitch_, strip_size = strip_size_, vectors = ceil_div(pitch, kLanes);
  if (step == pitch && image_.shape[4] == pitch && strips_.size() == 1 && strips_[0].begin == 0) {
    std::memcpy(to, from, count * pitch * sizeof(float));
    return;
  }
  const Index room = image_.as() + image_.size() - from - strips_.back().begin - vectors * kLanes;
  const Index safe = room >= (count - 1) * step ? count : room < 0 ? 0 : room / step + 1;
  const std::span<const Range> strips = strips_;
  with_constant<std::max(kLine, kPanel) / kLanes>(
      vectors, [&]<int Vectors>(std::integral_constant<int, Vectors>) INLINED {
        for (Index p = 0; p < safe; ++p, from += step, to += pitch) {
          float* at = to;
          for (const Range& strip : strips) {
            const float* source = from + strip.begin;
            __builtin_prefetch(source + 8 * step);
            UNROLL for (int v = 0; v < Vectors; ++v) store(at + v * kLanes, load(source + v * kLanes));
            at += strip_size;
          }
        }
      });
  for (Index p = safe; p < count; ++p, from += step, to += pitch) {
    for (size_t i = 0; i < strips.size(); ++i) {
      std::fill_n(to + i * strip_size, pitch, 0);
      std::copy_n(from + strips[i].begin, strips[i].size(), to + i * strip_size);
    }
  }
}

void Packed::clear(Index count, float* to) const {
  for (size_t strip = 0; strip < strips_.size(); ++strip, to += strip_size_) {
    for (Index i = 0; i < count * pitch_; i += kLanes) store(to + i, Vec{});
  }
}

}  // namespace c2jax::filter_gradient
