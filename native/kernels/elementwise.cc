// The loops over whole tensors in a training step: sums, Relu and its gradient, and the update by momentum.
#include "momentum.h"
#include "pool.h"

namespace c2jax {
namespace {

// Calls `body(i, count)` for each vector of the first output.
template <class Body>
void map_vectors(const Call& call, const Body& shared) {
  const Index size = call.outputs[0].size();
  parallel_ranges(ceil_div(size, kLine), kLine, [&](Index first, Index last) {
    const Body body = shared;  // a copy of its own stays in registers
    for_vectors(std::min(size, last * kLine) - first * kLine,
                [&](Index offset, Index n) INLINED { body(first * kLine + offset, n); });
  });
}

// Stores `finish(sum, i, count)` for each vector of the sum of one or two terms, as residual connections make.
template <class Finish>
void map_sum(const Call& call, const Finish& finish) {
  const float *a = call.input("terms", 0).as(), *b = call.input("terms", 1).as();
  float* result = call.outputs[0].as();
  map_vectors(call, [=](Index i, Index n) INLINED {
    store(result + i, finish(b ? load(a + i, n) + load(b + i, n) : load(a + i, n), i, n), n);
  });
}

}  // namespace

KERNEL(add) {
  map_sum(call, [](Vec x, Index, Index) INLINED { return x; });
}

KERNEL(relu) {
  map_sum(call, [](Vec x, Index, Index) INLINED { return at_least(x, Vec{}); });
}

KERNEL(relu_gradient) {
  const float* y = call.input("y").as();
  map_sum(call, [=](Vec dy, Index i, Index n) INLINED { return load(y + i, n) > 0 ? dy : Vec{}; });
}

// Gives the step, and updates the moment and the parameter in place.
KERNEL(momentum) {
  const float* g = call.input("grad").as();
  float *step = call.outputs[0].as(), *m = call.outputs[1].as(), *w = call.outputs[2].as();
  map_vectors(call, [=, momentum = Momentum(call)](Index i, Index n)
                        INLINED { store(step + i, momentum.update(w + i, m + i, load(g + i, n), n), n); });
}

}  // namespace c2jax
