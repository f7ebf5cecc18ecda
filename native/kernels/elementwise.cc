// The sum of one or two tensors: alone, or before Relu or its gradient, where residual connections put one.
#include "pool.h"
#include "vec.h"

namespace c2jax {
namespace {

// Stores `finish(sum, i, count)` for each vector of the sum.
template <class Finish>
void map_sum(const Call& call, const Finish& shared) {
  const Index size = call.outputs[0].size();
  parallel_ranges(ceil_div(size, kLine), kLine, [&](Index first, Index last) {
    const Finish finish = shared;  // a copy of its own stays in registers
    const float *a = call.input("terms", 0).as(), *b = call.input("terms", 1).as();
    float* result = call.outputs[0].as();
    for_vectors(std::min(size, last * kLine) - first * kLine, [&](Index offset, Index n) INLINED {
      const Index i = first * kLine + offset;
      store(result + i, finish(b ? load(a + i, n) + load(b + i, n) : load(a + i, n), i, n), n);
    });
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

}  // namespace c2jax
