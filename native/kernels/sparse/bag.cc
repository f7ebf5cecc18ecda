// Embedding bags: the weighted sum or mean of the rows that each run of ids picks. An id out of range adds nothing.
#include "bags.h"

namespace c2jax {
namespace {

using Byte = std::uint8_t;
using HalfVec = std::uint16_t __attribute__((vector_size(2 * kLanes)));

// The first `bytes` bytes of a T. The others are zero.
template <class T>
INLINE T read(const Byte* from, Index bytes = sizeof(T)) {
  T value = {};
  std::memcpy(&value, from, bytes);
  return value;
}

INLINE Vec widen(HalfVec halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, __m256i(halves));
#elif defined(__F16C__) && !defined(EMULATE_512)
  return _mm256_cvtph_ps(__m128i(halves));
#else
  const IntVec bits = __builtin_convertvector(halves, IntVec), size = bits & 0x7fff;
  const IntVec normal = (size << 13) + (112 << 23), subnormal = IntVec(__builtin_convertvector(size, Vec) * 0x1p-24f);
  return Vec((size < 0x400 ? subnormal : size < 0x7c00 ? normal : normal | 0x7f800000) | (bits & 0x8000) << 16);
#endif
}

// `count` integers of `Bits` bits, the first in the lowest bits of the first byte.
template <int Bits>
INLINE Vec unpack(const Byte* from, Index count) {
  constexpr int kWords = ceil_div(kLanes * Bits, 32);
  IntVec place, words = {};
  UNROLL for (int lane = 0; lane < kLanes; ++lane) place[lane] = lane * Bits;
  UNROLL for (int i = 0; i < kWords; ++i) {
    const Index bytes = std::min<Index>(count * Bits / 8 - 4 * i, 4);
    if (bytes > 0) words = place >> 5 == i ? IntVec{} + read<std::int32_t>(from + 4 * i, bytes) : words;
  }
  return __builtin_convertvector(words >> (place & 31) & ((1 << Bits) - 1), Vec);
}

// Each format takes an id, and gives a function that reads `count` values of its row from `column` on.
struct Floats {
  INLINE auto operator()(const Table& table, Index id) const {
    return [row = table.row(id)](Index column, Index count) INLINED { return load(row + column, count); };
  }
};

struct Halves {
  INLINE auto operator()(const Table& table, Index id) const {
    return [row = table.row<Byte>(id)](Index column, Index count)
               INLINED { return widen(read<HalfVec>(row + 2 * column, 2 * count)); };
  }
};

template <int Bits>
struct Levels {
  const Byte* scale_bias;  // of the first row: two float32 for 8 bits, and two float16 for fewer
  Index stride;

  INLINE static Vec number(const Byte* pair, int i) {
    return Bits == 8 ? splat(read<float>(pair + 4 * i)) : widen(HalfVec{} + read<std::uint16_t>(pair + 2 * i));
  }

  INLINE auto operator()(const Table& table, Index id) const {
    const Byte *row = table.row<Byte>(id), *pair = scale_bias + id * stride;
    return [row, scale = number(pair, 0), bias = number(pair, 1)](Index column, Index count)
               INLINED { return unpack<Bits>(row + size_t(column) * Bits / 8, count) * scale + bias; };
  }
};

template <class Format>
void pool(const Call& call, const Format format) {
  const Bags bags(call);
  const Table table = call.input("table"), y = call.outputs[0];
  const Index width = y.floats();
  bags.in_parallel(width, [&](Index first, Index last) {
    Index fetched = bags.start(first);
    const Index end = bags.start(last);
    for (Index bag = first; bag < last; ++bag) {
      // Sums stay in registers, so a wide row takes several passes over its bag.
      Index column = 0;
      const auto pass = [&]<int Vectors>(Index count) INLINED {
        Vec sums[Vectors] = {};
        for (Index i = bags.start(bag); i < bags.start(bag + 1); ++i) {
          for (; fetched < std::min(i + 2 * kAhead, end); ++fetched) {
            if (table.has(bags.ids[fetched])) table.prefetch(bags.ids[fetched]);
          }
          if (!table.has(bags.ids[i])) continue;
          const auto row = format(table, bags.ids[i]);
          const float weight = bags.weight(i);
          UNROLL for (int v = 0; v < Vectors; ++v) sums[v] += weight * row(column + v * kLanes, count);
        }
        const float divisor = bags.divisor(bag);
        UNROLL for (int v = 0; v < Vectors; ++v) {
          store(y.row(bag) + column + v * kLanes, divisor == 1 ? sums[v] : sums[v] / divisor, count);
        }
        column += Vectors * count;
      };
      while (width - column >= 8 * kLanes) pass.template operator()<8>(kLanes);
      if (width - column >= 4 * kLanes) pass.template operator()<4>(kLanes);
      if (width - column >= 2 * kLanes) pass.template operator()<2>(kLanes);
      if (width - column >= kLanes) pass.template operator()<1>(kLanes);
      if (width > column) pass.template operator()<1>(width - column);
    }
  });
}

template <int Bits>
void pool_levels(const Call& call) {
  const Table table = call.input("table");
  const Byte *apart = call.input("scale_bias").as<Byte>(), *fused = table.row<Byte>(1) - (Bits == 8 ? 8 : 4);
  pool(call, apart ? Levels<Bits>{apart, 8} : Levels<Bits>{fused, table.bytes});
}

}  // namespace

KERNEL(bag) {
  switch (call.integer("bits")) {
    case 32:
      return pool(call, Floats());
    case 16:
      return pool(call, Halves());
    case 8:
      return pool_levels<8>(call);
    case 4:
      return pool_levels<4>(call);
    case 2:
      return pool_levels<2>(call);
  }
}

}  // namespace c2jax
