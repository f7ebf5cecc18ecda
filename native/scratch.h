// Uninitialized memory for the length of a scope. Each thread keeps its blocks, since fresh pages cost a fault each.
#pragma once

#include "call.h"

namespace c2jax {

class Block {
 public:
  explicit Block(Index bytes);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

 protected:
  void* memory_;  // aligned to a cache line
  size_t bytes_;
};

template <class T = float>
class Scratch : Block {
 public:
  explicit Scratch(Index count) : Block(count * sizeof(T)) {}
  T* data() const { return static_cast<T*>(memory_); }
  T& operator[](Index i) const { return data()[i]; }
};

}  // namespace c2jax
