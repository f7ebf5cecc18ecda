// A direct convolution whose operands are rounded to bfloat16. Two adjacent channels share the place of one float.
#include "layer.h"
#include "pool.h"
#include "scratch.h"

namespace c2jax {
namespace {

// To nearest, and ties to even, in the upper half of each lane.
INLINE Words rounded(Vec x) {
  const Words bits = Words(x);
  return (x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000) & 0xffff0000;
}

INLINE Vec paired(Vec first, Vec second) { return Vec(rounded(first) >> 16 | rounded(second)); }

template <int... Lane>
void pair_neighbours(const float* x, Index pairs, float* y, std::integer_sequence<int, Lane...>) {
  for_vectors(pairs, [&](Index i, auto count) {
    const Vec a = load(x + 2 * i, 2 * count), b = 2 * count > kLanes ? load(x + 2 * i + kLanes, 2 * count - kLanes) : a;
    const Vec even = __builtin_shufflevector(a, b, 2 * Lane...), odd = __builtin_shufflevector(a, b, 2 * Lane + 1 ...);
    store(y + i, paired(even, odd), count);
  });
}

}  // namespace

void pair_rows(const Layer& layer, float* packed) {
  for (Index i = 0, size = packed_size(layer); i < size; i += 2 * kPanel) {
    for (Index j = 0; j < kPanel; j += kLanes) {
      store(packed + i / 2 + j, paired(load(packed + i + j), load(packed + i + kPanel + j)));
    }
  }
}

void run_bfloat16(const Layer& layer) {
  const Index pairs = layer.in.pixels() * layer.in.channels / 2;
  Scratch images(pairs);
  parallel_ranges(pairs, 2, [&](Index begin, Index end) {
    pair_neighbours(layer.in.data + 2 * begin, end - begin, &images[begin], std::make_integer_sequence<int, kLanes>());
  });
  Layer halved = layer;
  Images& in = halved.in;
  in.data = images.data();
  for (Index* size : {&in.channels, &in.image_step, &in.step[0], &in.step[1], &in.step[2]}) *size /= 2;
  run_direct(halved);
}

}  // namespace c2jax
