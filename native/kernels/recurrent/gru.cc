// GRUUnit. A row of its gates holds the reset gate, which it ignores, then the update and output gates.
#include "gates.h"
#include "pool.h"

namespace c2jax::recurrent {

KERNEL(gru_unit) {
  const Index size = call.integer("size");
  const float *hidden = call.input("hidden").as(), *gates = call.input("gates").as();
  const Running running(call);
  parallel_ranges(call.outputs[0].size() / size, 4 * size, [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) {
      const float *h = hidden + row * size, *g = gates + 3 * row * size;
      float* y = call.outputs[0].as() + row * size;
      for_vectors(size, [&](Index i, auto n) INLINED {
        if (!running[row]) return store(y + i, running.kept(load(h + i, n)), n);
        const Vec kept = sigmoid(load(g + size + i, n));
        store(y + i, kept * load(h + i, n) + (1 - kept) * tanh(load(g + 2 * size + i, n)), n);
      });
    }
  });
}

KERNEL(gru_unit_gradient) {
  const Index size = call.integer("size");
  const float *hidden = call.input("hidden").as(), *gates = call.input("gates").as(), *seeds = call.input("dy").as();
  const Running running(call);
  parallel_ranges(call.outputs[0].size() / size, 8 * size, [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) {
      const float *h = hidden + row * size, *g = gates + 3 * row * size;
      float *dh = call.outputs[0].as() + row * size, *dg = call.outputs[1].as() + 3 * row * size;
      std::fill_n(dg, running[row] ? size : 3 * size, 0);
      for_vectors(size, [&](Index i, auto n) INLINED {
        const Vec dy = load(seeds + row * size + i, n);
        if (!running[row]) return store(dh + i, running.kept(dy), n);
        const Vec kept = sigmoid(load(g + size + i, n)), output = tanh(load(g + 2 * size + i, n));
        store(dh + i, dy * kept, n);
        store(dg + size + i, (dy * load(h + i, n) - dy * output) * sigmoid_slope(kept), n);
        store(dg + 2 * size + i, dy * (1 - kept) * tanh_slope(output), n);
      });
    }
  });
}

}  // namespace c2jax::recurrent
