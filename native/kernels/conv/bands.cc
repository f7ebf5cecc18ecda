// Several layers at once, a band of rows at a time, so that what one hands to the next never leaves the cache.
#include <numeric>
#include <optional>

#include "layer.h"
#include "pool.h"
#include "scratch.h"

namespace c2jax {
namespace {

// The rows of its input that some rows of a layer's output read.
Range rows_read(const Layer& layer, Range rows) {
  const auto within = [&](Index row) { return std::clamp<Index>(row, 0, layer.in.size[1]); };
  if (rows.size() <= 0) return {0, 0};
  return {within(layer.origin(1, rows.begin)), within(layer.origin(1, rows.end - 1) + layer.extent(1))};
}

// One thread's copy of the layers, which are joined by buffers of a few rows each. It shares no cache line.
class alignas(128) Pipeline {
 public:
  Pipeline(std::span<const Layer> layers, std::span<const Index> offsets, float* memory)
      : layers_(layers.begin(), layers.end()), held_(layers.size()) {
    for (size_t i = 0; i + 1 < layers.size(); ++i) {
      layers_[i].out.data = layers_[i + 1].in.data = memory + offsets[i];
      layers_[i].buffered = true;
    }
  }

  void run(Index image, Range rows) {
    if (std::exchange(image_, image) != image) std::fill(held_.begin(), held_.end(), Range{});
    compute(layers_.size() - 1, rows);
  }

 private:
  void compute(size_t i, Range rows) {
    const Layer& layer = layers_[i];
    if (rows.size() <= 0) return;
    if (i > 0) fill_buffer(i - 1, rows_read(layer, rows));
    const Index top = image_ * layer.out.size[1], width = layer.out.size[2];
    if (layer.multiplies_panels()) {
      multiply_pixels(layer, {(top + rows.begin) * width, (top + rows.end) * width}, {0, layer.panels()});
    } else {
      slide_rows(layer, {top + rows.begin, top + rows.end}, {0, layer.out.channels});
    }
  }

  // Rows that the band before has left are moved to the top, and not computed again.
  void fill_buffer(size_t i, Range rows) {
    Images& out = layers_[i].out;
    const Range held = std::exchange(held_[i], rows);
    const Index kept = held.begin <= rows.begin ? std::clamp<Index>(held.end - rows.begin, 0, rows.size()) : 0;
    if (kept)
      std::memmove(out.data, out.data + (rows.begin - held.begin) * out.step[1], kept * out.step[1] * sizeof(float));
    out.offset = layers_[i + 1].in.offset = -(image_ * out.image_step + rows.begin * out.step[1]);
    compute(i, {rows.begin + kept, rows.end});
  }

  std::vector<Layer> layers_;
  std::vector<Range> held_;
  Index image_ = -1;
};

}  // namespace

void run_in_bands(std::span<const Layer> layers, Index band) {
  std::vector<Index> offsets(layers.size());
  Index floats = 0, rows = band;
  for (size_t i = layers.size() - 1; i > 0; --i) {
    rows = std::min(layers[i].in.size[1], (rows - 1) * layers[i].stride[1] + layers[i].extent(1));
    offsets[i - 1] = std::exchange(floats, floats + round_up(rows * layers[i].in.step[1], 16));
  }
  Scratch memory(threads() * floats);
  std::vector<std::optional<Pipeline>> pipelines(threads());
  const Images& out = layers.back().out;
  const Index evenly = threads() / std::gcd<Index>(out.batch, threads());
  const Index bands = std::min(out.size[1], round_up(ceil_div(out.size[1], band), evenly));
  parallel_for(out.batch * bands, [&](Index task) {
    auto& pipeline = pipelines[thread_number()];
    if (!pipeline) pipeline.emplace(layers, offsets, &memory[thread_number() * floats]);
    pipeline->run(task / bands, Range{0, out.size[1]}.part(task % bands, bands));
  });
}

}  // namespace c2jax
