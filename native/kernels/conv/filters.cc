// Packs a filter that is no constant, for the length of one call.
#include <numeric>

#include "layer.h"
#include "pool.h"

namespace c2jax {
namespace {

// Where each weight of one output lies, in the order of a panel's rows.
std::vector<Index> offsets_of(const Layer& layer, const FilterView& filter) {
  std::vector<Index> offsets;
  offsets.reserve(layer.depth());
  for (Index z = 0; z < layer.kernel[0]; ++z) {
    for (Index y = 0; y < layer.kernel[1]; ++y) {
      for (Index x = 0; x < layer.kernel[2]; ++x) {
        const Index tap = z * filter.tap_step[0] + y * filter.tap_step[1] + x * filter.tap_step[2];
        for (Index i = 0, inputs = layer.inputs(); i < inputs; ++i) offsets.push_back(tap + i * filter.input_step);
      }
    }
  }
  return offsets;
}

// The inverse of `offsets`, if they are a permutation: then the weights of one output are adjacent, in some order.
std::vector<Index> inverse_of(const std::vector<Index>& offsets) {
  std::vector<Index> rows(offsets.size());
  for (size_t row = 0; row < offsets.size(); ++row) {
    if (size_t(offsets[row]) >= offsets.size()) return {};
    rows[offsets[row]] = row;
  }
  return rows;
}

void transpose_columns(const float* source, Index step, Index count, const std::vector<Index>& rows, float* panel) {
  for_vectors(rows.size(), [&](Index k, auto width) {
    Vec block[kLanes];
    UNROLL for (int i = 0; i < kLanes; ++i) block[i] = i < count ? load(source + i * step + k, width) : Vec{};
    transpose(block);
    UNROLL for (int i = 0; i < kLanes; ++i) {
      if (i < width) store(panel + rows[k + i] * kPanel, block[i]);
    }
  });
}

void gather_columns(const float* source, Index step, Index count, const std::vector<Index>& offsets, float* panel) {
  for (Index offset : offsets) {
    if (step == 1 && count) {
      store(panel, load(source + offset, count));
    } else {
      for (int i = 0; i < kLanes; ++i) panel[i] = i < count ? source[offset + i * step] : 0;
    }
    panel += kPanel;
  }
}

}  // namespace

Index packed_size(const Layer& layer) {
  return layer.depth() * (layer.multiplies_panels() ? layer.panels() * kPanel : layer.out.channels);
}

void pack_filter(const Layer& layer, const FilterView& filter, float* packed) {
  const std::vector<Index> offsets = offsets_of(layer, filter);
  if (!layer.multiplies_panels()) {
    for (Index offset : offsets) {
      for (Index group = 0, outputs = layer.outputs(); group < layer.groups; ++group) {
        const float* weights = filter.data + group * filter.group_step + offset;
        for (Index output = 0; output < outputs; ++output) *packed++ = weights[output * filter.output_step];
      }
    }
    return;
  }
  std::vector<Index> rows = inverse_of(offsets);
  if (rows.empty() && filter.input_step == 1 && filter.output_step != 1 &&
      layer.taps() > 1) {  // then those of one tap are adjacent
    rows.resize(layer.inputs());
    std::iota(rows.begin(), rows.end(), 0);
  }
  const Index per_group = layer.panels() / layer.groups, size = layer.depth() * kPanel;
  parallel_ranges(layer.panels(), size, [&](Index begin, Index end) {
    for (Index panel = begin; panel < end; ++panel) {
      for (Index column = 0; column < kPanel; column += kLanes) {
        const Index output = panel % per_group * kPanel + column;
        const Index count = std::clamp<Index>(layer.outputs() - output, 0, kLanes);
        const float* source = filter.data + panel / per_group * filter.group_step + output * filter.output_step;
        float* destination = packed + panel * size + column;
        if (rows.empty()) gather_columns(source, filter.output_step, count, offsets, destination);
        for (size_t k = 0; k < offsets.size() && !rows.empty(); k += rows.size()) {
          const Index first = rows.size() < offsets.size() ? offsets[k] : 0;
          transpose_columns(source + first, filter.output_step, count, rows, destination + k * kPanel);
        }
      }
    }
  });
}

}  // namespace c2jax
