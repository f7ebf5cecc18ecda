// The entry to convolution and pooling: one layer, or several of which each feeds the next.
#include "layer.h"
#include "scratch.h"

namespace c2jax {
namespace {

Point point(const Call& call, std::string_view name, Index first) {
  const auto values = call.integers(name).subspan(first);
  return {values[0], values[1], values[2]};
}

// The input of layer `i`, if it were dense.
Images images(const Call& call, Index i) {
  const Point size = point(call, "sizes", 3 * i);
  const Index channels = call.integer("channels", i), row = size[2] * channels;
  return {nullptr, 0, call.integer("batch"), channels, size[0] * size[1] * row, size, {size[1] * row, row, channels}};
}

Layer layer(const Call& call, Index i) {
  const auto operand = [&](std::string_view name) { return call.input(name, i).as(); };
  const auto bound = [&](std::string_view name, float otherwise) {
    const float* value = operand(name);
    return value ? *value : otherwise;
  };
  return {
      .method = Method(call.integer("methods", i)),
      .in = images(call, i),
      .out = images(call, i + 1),
      .kernel = point(call, "kernels", 3 * i),
      .stride = point(call, "strides", 3 * i),
      .dilation = point(call, "dilations", 3 * i),
      .pad = point(call, "pads", 3 * i),
      .groups = call.integer("groups", i),
      .filter = operand("filters"),
      .epilogue = {operand("scales"), operand("biases"), operand("slopes"), operand("residuals"),
                   bound("lows", -INFINITY), bound("highs", INFINITY)},
  };
}

FilterView filter_view(const Call& call, Index i) {
  const auto view = call.integers("filter_views").subspan(7 * i);
  return {call.input("filters", i).as() + view[0], view[1], view[2], {view[3], view[4], view[5]}, view[6]};
}

}  // namespace

void Layer::finish_narrow(const Vec* sums, Index vectors, Index rows, Index pixel, Index channel, Index width,
                          float* const* destinations) const {
  const Epilogue local = epilogue;
  for (Index i = 0; i < width; i += kLanes, ++sums) {
    for (Index row = 0; row < rows; ++row) {
      Tile<1, 1> tile = {sums[row * vectors]};
      local.apply(tile, 1, pixel + row, out.channels, channel + i, width - i);
      store(destinations[row] + channel + i, tile.sums[0][0], width - i);
    }
  }
}

KERNEL(layers) {
  std::vector<Layer> layers;
  const size_t count = call.integers("methods").size();
  layers.reserve(count);
  for (size_t i = 0; i < count; ++i) layers.push_back(layer(call, i));
  layers.front().in.data = call.input("x").as();
  Images& out = layers.back().out;
  out.data = call.outputs[0].as();
  out.offset = call.integer("view", 0);
  out.image_step = call.integer("view", 1);
  out.step = point(call, "view", 2);

  const auto unpacked = call.integers("unpacked");
  const auto room = [&](size_t i) { return unpacked[i] ? round_up(packed_size(layers[i]), 16) : 0; };
  Index total = 0;
  for (size_t i = 0; i < layers.size(); ++i) total += room(i);
  Scratch packed(total);
  for (size_t i = 0, used = 0; i < layers.size(); used += room(i++)) {
    if (!room(i)) continue;
    pack_filter(layers[i], filter_view(call, i), &packed[used]);
    if (layers[i].method == Method::kBfloat16) pair_rows(layers[i], &packed[used]);
    layers[i].filter = &packed[used];
  }

  if (layers.size() > 1) return run_in_bands(layers, call.integer("band"));
  if (layers[0].method == Method::kDirect) return run_direct(layers[0]);
  if (layers[0].method == Method::kWinograd) return run_winograd(layers[0]);
  if (layers[0].method == Method::kBfloat16) return run_bfloat16(layers[0]);
  if (layers[0].method == Method::kSmallGroups) return run_small_groups(layers[0]);
  run_sliding(layers[0]);
}

}  // namespace c2jax
