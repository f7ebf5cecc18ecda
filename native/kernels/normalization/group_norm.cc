// Normalization of each image within groups of channels, and its gradient.
#include <cmath>

#include "moments.h"

namespace c2jax {
namespace {

// Calls `body(image, shape, start)`. Threads take whole images if there are enough, and otherwise share each one.
template <class Body>
void for_images(const Call& call, const Body& body) {
  const Tensor x = call.input("x");
  const Channels shape({x.data, x.shape.subspan(1)}, call.integer("axis") - 1);
  const Index images = x.shape[0], size = x.size() / images;
  const auto some = [&](Index first, Index last) {
    for (Index image = first; image < last; ++image) body(image, shape, image * size);
  };
  images >= 4 * threads() ? parallel_ranges(images, size, some) : some(0, images);
}

}  // namespace

// The result, and each group's mean and inverse deviation.
KERNEL(group_norm) {
  const Index groups = call.outputs[1].shape[1];
  const float *scale = call.input("scale").as(), *bias = call.input("bias").as(), epsilon = call.real("epsilon");
  for_images(call, [&](Index image, Channels shape, Index start) {
    const Index width = shape.count / groups;
    const float* x = call.input("x").as() + start;
    const Scratch<> terms(2 * shape.count);
    float *y = call.outputs[0].as() + start, *center = terms.data(), *factor = center + shape.count;
    moments(shape, x, width, center, factor);
    for (Index group = 0, c = 0; group < groups; ++group) {
      const float inverse = 1 / std::sqrt(factor[c] + epsilon);
      call.outputs[1].as()[image * groups + group] = center[c];
      call.outputs[2].as()[image * groups + group] = inverse;
      for (; c < (group + 1) * width; ++c) factor[c] = scale[c] * inverse;
    }
    map_channels(shape, [=](auto lanes) INLINED {
      lanes.write(y, (lanes.read(x) - lanes.of(center)) * lanes.of(factor) + lanes.of(bias));
    });
  });
}

// The gradient of x, and each image's part in those of the scale and the bias.
KERNEL(group_norm_gradient) {
  const Index groups = call.input("center").shape[1];
  const float* scale = call.input("scale").as();
  for_images(call, [&](Index image, Channels shape, Index start) {
    const Index channels = shape.count, width = channels / groups;
    const float *x = call.input("x").as() + start, *dy = call.input("dy").as() + start;
    const float* means = call.input("center").as() + image * groups;
    const float* inverses = call.input("inverse").as() + image * groups;
    float *dscale = call.outputs[1].as() + image * channels, *dbias = call.outputs[2].as() + image * channels;
    const Scratch<> terms(4 * channels);
    float *center = terms.data(), *factor = center + channels, *level = factor + channels, *slope = level + channels;
    for (Index group = 0; group < groups; ++group) std::fill_n(center + group * width, width, means[group]);
    const ChannelSums<2> sums(shape, [=](auto lanes) INLINED {
      const Vec seed = lanes.read(dy);
      return std::array{seed, seed * (lanes.read(x) - lanes.of(center))};
    });
    for (Index group = 0; group < groups; ++group) {
      const double inverse = inverses[group], n = shape.samples() * width;
      double seeds = 0, products = 0;
      for (Index c = group * width; c < (group + 1) * width; ++c) {
        dbias[c] = sums(0, c), dscale[c] = sums(1, c) * inverse, factor[c] = scale[c] * inverse;
        seeds += sums(0, c) * factor[c], products += sums(1, c) * factor[c];
      }
      std::fill_n(level + group * width, width, seeds / n);
      std::fill_n(slope + group * width, width, products / n * inverse * inverse);
    }
    map_channels(shape, [=, dx = call.outputs[0].as() + start](auto lanes) INLINED {
      const Vec gap = lanes.read(x) - lanes.of(center);
      lanes.write(dx, lanes.read(dy) * lanes.of(factor) - lanes.of(level) - gap * lanes.of(slope));
    });
  });
}

}  // namespace c2jax
