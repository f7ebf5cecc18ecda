// What a binding must know of the instruction set that this library was compiled for.
#include "vec.h"

extern "C" __attribute__((visibility("default"))) int c2jax_lanes() { return c2jax::kLanes; }
