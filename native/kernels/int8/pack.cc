// Lays out filters that are no constants as panels, which takes XLA longer than the convolution takes.
#include "levels.h"
#include "pool.h"
#include "tile.h"

namespace c2jax {
namespace {

template <class Word>
void pack(const Call& call) {
  const Tensor w = call.input("w"), panels = call.outputs[0];
  const Index filters = w.shape[1], depth = w.shape[2], count = panels.shape[1], size = panels.shape[2];
  const Index whole = depth / sizeof(Word), rest = depth % sizeof(Word);
  const std::uint32_t zeros = depth * call.integer("w_zero");
  const auto as_signed = [](Word levels) { return Word(levels ^ 0x80808080); };
  parallel_ranges(w.shape[0] * count, depth * kPanel / 4, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {
      const Index begin = i / count * filters + i % count * kPanel;
      const Index width = std::min<Index>(kPanel, filters - i % count * kPanel);
      Word* panel = panels.as<Word>() + i * size;
      Level* w_sums = reinterpret_cast<Level*>(panel + size) - kPanel * sizeof zeros;
      if (width < kPanel) std::fill_n(panel, size, 0);
      for (Index filter = 0; filter < width; ++filter) {
        const Level* levels = w.as<Level>() + (begin + filter) * depth;
        Sums sums = {};
        for_vectors(depth, [&](Index k, auto lanes) INLINED { sums += widen(levels + k, lanes); });
        write(w_sums + filter * sizeof zeros, total(sums) - zeros);
        if (!rest) continue;
        Word tail = as_signed(0);
        std::memcpy(&tail, levels + depth - rest, rest);
        panel[whole * kPanel + filter] = as_signed(tail);
      }
      constexpr Index kLine = 64 / sizeof(Word);
      for (Index top = 0; top < whole; top += kLine) {
        for (Index filter = 0; filter < width; ++filter) {
          const Level* levels = w.as<Level>() + (begin + filter) * depth + top * sizeof(Word);
          Word* to = panel + top * kPanel + filter;
          const auto move = [&](Index k) INLINED { to[k * kPanel] = as_signed(read<Word>(levels + k * sizeof(Word))); };
          if (top + kLine <= whole) {
            UNROLL for (Index k = 0; k < kLine; ++k) move(k);
          } else {
            for (Index k = 0; k < whole - top; ++k) move(k);
          }
        }
      }
    }
  });
}

}  // namespace

// From [groups][filters][depth] to panels of [words][kPanel], each followed by its filters' sum(w - w_zero).
KERNEL(int8_pack) { call.outputs[0].itemsize == 2 ? pack<std::uint16_t>(call) : pack<std::uint32_t>(call); }

}  // namespace c2jax
