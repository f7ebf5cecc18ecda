// RoIAlign of NHWC images, upright or rotated, and its gradient. Each bin is a weighted sum of a few pixels.
#include <cmath>
#include <numbers>

#include "channels.h"

namespace c2jax {
namespace {

struct Tap {
  Index at;
  float weight;  // never zero, so that a NaN reaches only the bins that sample it
};
using Taps = std::vector<Tap>;

// Calls `body(pixel, weight)` for the pixels on both sides of a sample. One over a pixel outside the image has none.
template <class Body>
INLINE void interpolate(float at, Index size, const Body& body) {
  if (!(at >= -1 && at <= size)) return;
  const Index low = std::clamp<Index>(at, 0, size - 1);
  const float beyond = low < size - 1 ? at - low : 0;
  if (beyond <= 0) return body(low, 1.f);
  body(low, 1 - beyond);
  body(low + 1, beyond);
}

// The samples along one side of a region.
struct Side {
  float start, extent, step, samples;
  bool adaptive;

  Side() = default;
  Side(float start, float extent, Index bins, Index ratio)
      : start(start),
        extent(extent),
        step(extent / bins),
        samples(ratio > 0 ? ratio : std::ceil(step)),
        adaptive(ratio <= 0) {}

  // Calls `body(offset)` for at least those samples of a bin that lie from `near` to `near + reach` along the side.
  // Adaptive samples are over half a pixel apart, so `reach` bounds the work however large the region is.
  template <class Body>
  INLINE void each(Index bin, float near, Index reach, const Body& body) const {
    const float first =
        adaptive && samples > 1 ? std::max(std::floor((near - bin * step) * samples / step) - 1, 0.f) : 0;
    const Index most = adaptive ? 2 * reach + 4 : Index(samples);
    for (Index k = 0; k < most && first + k < samples; ++k) body(bin * step + (first + k + 0.5f) * step / samples);
  }

  // Each pixel's weight in the mean of a bin, if the region is upright.
  void weigh(Index bin, Index size, Taps& taps) const {
    taps.clear();
    each(bin, -1 - start, size + 1, [&](float offset) {
      interpolate(start + offset, size, [&](Index pixel, float weight) {
        const auto recent = taps.end() - std::min<Index>(taps.size(), 2);
        const auto same = std::find_if(recent, taps.end(), [&](Tap tap) { return tap.at == pixel; });
        if (same == taps.end()) return taps.push_back({pixel, weight / samples});
        same->weight += weight / samples;
      });
    });
  }
};

// Finds the taps of one region after another.
class Sampler {
 public:
  Sampler(const Call& call, const Tensor& images, const Tensor& pooled)
      : rois_(call.input("rois")),
        images_(images.shape[0]),
        height_(images.shape[1]),
        width_(images.shape[2]),
        channels_(images.shape[3]),
        bins_down_(pooled.shape[1]),
        bins_across_(pooled.shape[2]),
        ratio_(call.integer("ratio")),
        scale_(call.real("scale")),
        aligned_(call.integer("aligned")),
        rotated_(call.integer("rotated")),
        columns_(bins_across_) {}

  // Calls `body(offset, taps)` for the bins of a region in its rows [first, last), with offsets into both tensors.
  // Of the rows of all images together, only [top, bottom) give taps. Bins that have none may be left out.
  template <class Body>
  void each_bin(Index region, Index first, Index last, Index top, Index bottom, const Body& body) {
    const bool exists = read(region);
    top_ = std::max<Index>(top - image_ * height_, 0), bottom_ = std::min(bottom - image_ * height_, height_);
    if (!exists || top_ >= bottom_) return;
    if (!rotated_) {
      if (!may_reach(down_.start + down_.extent / 2, std::abs(down_.extent) / 2)) return;
      for (Index j = 0; j < bins_across_; ++j) across_.weigh(j, width_, columns_[j]);
    }
    for (Index i = first; i < last; ++i) {
      if (!rotated_) {
        down_.weigh(i, height_, rows_);
        if (std::erase_if(rows_, [&](Tap row) { return !is_wanted(row.at); }); rows_.empty()) continue;
      }
      for (Index j = 0; j < bins_across_; ++j) {
        taps_.clear();
        rotated_ ? add_rotated(i, j) : add_upright(j);
        body(((region * bins_down_ + i) * bins_across_ + j) * channels_, taps_);
      }
    }
  }

 private:
  // Says whether the region's image exists.
  bool read(Index region) {
    const Index numbers = 4 + rotated_, columns = rois_.shape[1];
    const float *row = rois_.as() + region * columns, *box = row + columns - numbers;
    const float image = columns > numbers && !std::isnan(row[0]) ? row[0] : 0;
    const bool exists = image > -1 && image < images_;
    image_ = exists ? std::min<Index>(image, images_ - 1) : 0;
    // Rounded before the shift, since one bit of an extent can decide how many samples a bin has.
    const volatile float scaled[] = {box[0] * scale_, box[1] * scale_, box[2] * scale_, box[3] * scale_};
    const auto side = [&](int axis, Index bins) {
      const float shift = aligned_ ? 0.5f : 0, at = scaled[axis] - shift;
      const float stated = rotated_ ? scaled[axis + 2] : scaled[axis + 2] - shift - at;
      const float extent = aligned_ ? stated : std::max(stated, 1.f);
      return Side(rotated_ ? at - extent / 2 : at, extent, bins, ratio_);
    };
    across_ = side(0, bins_across_), down_ = side(1, bins_down_);
    if (rotated_) {
      const float angle = box[4] * float(std::numbers::pi / 180);
      cos_ = std::cos(angle), sin_ = std::sin(angle);
    }
    return exists;
  }

  bool is_wanted(Index row) const { return row >= top_ && row < bottom_; }

  // Whether samples within `radius` of a row may touch the wanted rows. The margin allows for rounding.
  bool may_reach(float row, float radius) const {
    const float margin = 3 + radius + 1e-5f * (std::abs(row) + std::abs(down_.extent) + std::abs(across_.extent));
    return !(row + margin < top_ || row - margin > bottom_);
  }

  void add(Index row, Index column, float weight) {
    if (weight != 0) taps_.push_back({((image_ * height_ + row) * width_ + column) * channels_, weight});
  }

  void add_upright(Index j) {
    for (Tap row : rows_) {
      for (Tap column : columns_[j]) add(row.at, column.at, row.weight * column.weight);
    }
  }

  void add_rotated(Index i, Index j) {
    const float half_height = down_.extent / 2, half_width = across_.extent / 2;
    const auto row_of = [&](float dy, float dx) { return down_.start + (dy * cos_ - dx * sin_ + half_height); };
    const auto column_of = [&](float dy, float dx) { return across_.start + (dy * sin_ + dx * cos_ + half_width); };
    const float middle = row_of((i + 0.5f) * down_.step - half_height, (j + 0.5f) * across_.step - half_width);
    if (!may_reach(middle, (std::abs(down_.step) + std::abs(across_.step)) / 2)) return;

    // Along either side, the whole image lies within `radius` of where its centre does.
    const float up = height_ / 2.f - row_of(0, 0), left = width_ / 2.f - column_of(0, 0);
    const Index radius = (height_ + width_) / 2 + 3;
    const float share = 1 / (down_.samples * across_.samples);
    down_.each(i, half_height + up * cos_ + left * sin_ - radius, 2 * radius, [&](float down) {
      across_.each(j, half_width - up * sin_ + left * cos_ - radius, 2 * radius, [&](float across) {
        const float dy = down - half_height, dx = across - half_width;
        interpolate(row_of(dy, dx), height_, [&](Index row, float weight) {
          if (!is_wanted(row)) return;
          interpolate(column_of(dy, dx), width_,
                      [&](Index column, float other) { add(row, column, share * weight * other); });
        });
      });
    });
  }

  const Tensor rois_;
  const Index images_, height_, width_, channels_, bins_down_, bins_across_, ratio_;
  const float scale_;
  const bool aligned_, rotated_;
  Index image_, top_, bottom_;
  Side down_, across_;
  float cos_ = 1, sin_ = 0;
  Taps rows_, taps_;
  std::vector<Taps> columns_;
};

}  // namespace

KERNEL(roi_align) {
  const Tensor images = call.input("x"), pooled = call.outputs[0];
  const Index down = pooled.shape[1], channels = pooled.shape[3], strip = pooled.shape[2] * channels;
  const float* x = images.as();
  float* y = pooled.as();
  parallel_ranges(pooled.shape[0] * down, 16 * strip, [&](Index first, Index last) {
    Sampler sampler(call, images, pooled);
    const auto gather = [=](Index bin, const Taps& taps) {
      for_runs<8>(channels, [&]<int Vectors>(Index c, Index count) INLINED {
        Vec sums[Vectors] = {};
        for (Tap tap : taps) {
          UNROLL for (int v = 0; v < Vectors; ++v) sums[v] += tap.weight * load(x + tap.at + c + v * kLanes, count);
        }
        UNROLL for (int v = 0; v < Vectors; ++v) store(y + bin + c + v * kLanes, sums[v], count);
      });
    };
    for (Index region = first / down; region * down < last; ++region) {
      const Index begin = std::max(first, region * down), end = std::min(last, (region + 1) * down);
      std::fill(y + begin * strip, y + end * strip, 0);
      sampler.each_bin(region, begin - region * down, end - region * down, 0, images.shape[0] * images.shape[1],
                       gather);
    }
  });
}

// Each task owns a band of rows, and adds to it region by region. So no sum depends on where the bands end.
KERNEL(roi_align_gradient) {
  const Tensor pooled = call.input("dy"), images = call.outputs[0];
  const Index rows = images.shape[0] * images.shape[1], channels = images.shape[3], strip = images.shape[2] * channels;
  const float* dy = pooled.as();
  float* dx = images.as();
  const Index bands = std::min<Index>(rows, 4 * threads());
  parallel_for(bands, [&](Index band) {
    const Index top = rows * band / bands, bottom = rows * (band + 1) / bands;
    Sampler sampler(call, images, pooled);
    const auto scatter = [=](Index bin, const Taps& taps) {
      if (taps.empty()) return;
      for_runs<8>(channels, [&]<int Vectors>(Index c, Index count) INLINED {
        Vec seeds[Vectors];
        UNROLL for (int v = 0; v < Vectors; ++v) seeds[v] = load(dy + bin + c + v * kLanes, count);
        for (Tap tap : taps) {
          float* to = dx + tap.at + c;
          UNROLL for (int v = 0; v < Vectors; ++v) {
            store(to + v * kLanes, load(to + v * kLanes, count) + tap.weight * seeds[v], count);
          }
        }
      });
    };
    std::fill(dx + top * strip, dx + bottom * strip, 0);
    for (Index region = 0; region < pooled.shape[0]; ++region) {
      sampler.each_bin(region, 0, pooled.shape[1], top, bottom, scatter);
    }
  });
}

}  // namespace c2jax
