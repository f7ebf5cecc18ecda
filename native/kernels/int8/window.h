// A window that slides over NHWC images of levels.
#pragma once

#include "levels.h"

namespace c2jax {

struct Sliding {
  struct Axis {
    Index size, outputs, kernel, stride, dilation, pad;  // `pad` lies before the image, and may be negative

    Axis(const Call& call, int i)
        : size(call.input("x").shape[1 + i]),
          outputs(call.outputs[0].shape[1 + i]),
          kernel(call.integer("window", i)),
          stride(call.integer("strides", i)),
          dilation(call.integer("dilations", i)),
          pad(call.integer("pads", i)) {}

    Index source(Index output, Index tap) const { return output * stride + tap * dilation - pad; }
    bool is_identity() const { return kernel == 1 && stride == 1 && pad == 0 && outputs == size; }
    // The part of a window without dilation that lies in the image.
    Index begin(Index output) const { return std::max<Index>(source(output, 0), 0); }
    Index end(Index output) const { return std::min(source(output, kernel), size); }

    bool holds(Index i) const { return 0 <= i && i < size; }
  };

  explicit Sliding(const Call& call)
      : x(call.input("x").as<Level>()),
        y(call.outputs[0].as<Level>()),
        images(call.input("x").shape[0]),
        channels(call.input("x").shape[3]),
        down(call, 0),
        across(call, 1),
        x_zero(call.integer("x_zero")) {}

  const Level* pixel(Index image, Index row, Index column) const {
    return x + ((image * down.size + row) * across.size + column) * channels;
  }

  Index taps() const { return down.kernel * across.kernel; }

  const Level* x;
  Level* y;
  Index images, channels;
  Axis down, across;
  Level x_zero;
};

}  // namespace c2jax
