// Relu, its gradient, and the sum of two tensors.
#include "pool.h"
#include "vec.h"

namespace c2jax {
namespace {

template <class Function, class... Inputs>
void map(const Tensor& output, const Function& function, const Inputs*... inputs) {
  constexpr Index kBlock = 1024;
  const Index size = output.size();
  parallel_ranges(ceil_div(size, kBlock), kBlock, [&](Index begin, Index end) {
    const Index first = begin * kBlock;
    float* y = output.as();
    for_vectors(std::min(end * kBlock, size) - first, [=](Index i, auto count) INLINED {
      store(y + first + i, function(load(inputs + first + i, count)...), count);
    });
  });
}

}  // namespace

KERNEL(relu) {
  map(call.outputs[0], [](Vec x) { return at_least(x, Vec{}); }, call.input("x").as());
}

KERNEL(relu_gradient) {
  map(call.outputs[0], [](Vec y, Vec dy) { return y > 0 ? dy : Vec{}; }, call.input("y").as(), call.input("dy").as());
}

KERNEL(add) {
  map(call.outputs[0], [](Vec a, Vec b) { return a + b; }, call.input("a").as(), call.input("b").as());
}

}  // namespace c2jax
