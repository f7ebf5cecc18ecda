// The mean and the variance of runs of channels.
#pragma once

#include "channels.h"

namespace c2jax {

// Each run has `width` channels, and all of those get its mean in `center` and its variance.
void moments(Channels shape, const float* x, Index width, float* center, float* variance);

}  // namespace c2jax
