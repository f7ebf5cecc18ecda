// Quantizing floats, and adding quantized tensors.
#include "levels.h"
#include "pool.h"

namespace c2jax {
namespace {

// Each vector of the output is `make(index, count)`.
template <class Make>
void generate(const Call& call, const Make& make) {
  constexpr Index kBlock = 1024;
  const Index size = call.outputs[0].size();
  parallel_ranges(ceil_div(size, kBlock), kBlock / 2, [&](Index first, Index last) {
    const Make local = make;  // which no store of a byte can alias, so its constants stay in registers
    Level* y = call.outputs[0].as<Level>();
    const Index end = std::min(last * kBlock, size);
    Index i = first * kBlock;
    for (; i + kLevels <= end; i += kLevels) write(y + i, local(i, kLevels));
    if (i < end) write(y + i, local(i, end - i), end - i);
  });
}

}  // namespace

KERNEL(int8_quantize) {
  const float *x = call.input("x").as(), factor = call.real("factor");
  const int y_zero = call.integer("y_zero");
  generate(call, [=](Index i, Index count) INLINED {
    const auto level = [&](Index offset) INLINED {
      constexpr float kRounder = 3 << 22;  // floats of this size are whole numbers
      const Vec steps = read<Vec>(x + i + offset, count - offset) * factor;
      const Vec held = at_most(at_least(splat(-256), steps), splat(256));  // a NaN becomes the lowest level
      return __builtin_convertvector(held + kRounder - kRounder, IntVec) + y_zero;
    };
    return saturate(level(0), level(kLanes), 0);
  });
}

// (a * factors[0] + b * factors[1] + offset) / 2**shift, with ties away from zero.
KERNEL(int8_add) {
  const Level *a = call.input("xs", 0).as<Level>(), *b = call.input("xs", 1).as<Level>();
  const std::uint32_t a_factor = call.integer("factors", 0), b_factor = call.integer("factors", 1);
  const std::uint32_t offset = call.integer("offset");
  const int shift = call.integer("shift"), y_zero = call.integer("y_zero"), lowest = call.integer("lowest");
  generate(call, [=](Index i, Index count) INLINED {
    const auto level = [&](Index at, Index lanes) INLINED {
      const IntVec sum = IntVec(widen(a + at, lanes) * a_factor + widen(b + at, lanes) * b_factor + offset);
      return (((sum + (sum >> 31)) >> (shift - 1)) + (2 * y_zero + 1)) >> 1;
    };
    return saturate(level(i, count), level(i + kLanes, count - kLanes), lowest);
  });
}

}  // namespace c2jax
