// SGD with momentum, for whole tensors and for rows of a table.
#pragma once

#include "vec.h"

namespace c2jax {

class Momentum {
 public:
  explicit Momentum(const Call& call)
      : lr_(call.real("lr")), momentum_(call.real("momentum")), nesterov_(call.integer("nesterov")) {}

  // Updates `count` weights and their moments, and gives the step.
  INLINE Vec update(float* weights, float* moments, Vec gradient, Index count) const {
    const Vec before = momentum_ * load(moments, count), after = before + lr_ * gradient;
    const Vec step = nesterov_ ? (1 + momentum_) * after - before : after;
    store(moments, after, count);
    store(weights, load(weights, count) - step, count);
    return step;
  }

 private:
  float lr_, momentum_;
  bool nesterov_;
};

}  // namespace c2jax
