#include "scratch.h"

#include <new>

namespace c2jax {
namespace {

constexpr std::align_val_t kCacheLine{64};

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kLargestKept = 0;  // a block of just the right size lets the sanitizer see an overrun
#else
constexpr size_t kLargestKept = 48 << 20;
#endif

// Scopes nest, so this is a stack, and the same scope gets the same block each time.
struct Spare : std::vector<std::span<char>> {
  ~Spare() {
    for (auto block : *this) ::operator delete(block.data(), kCacheLine);
  }
};

thread_local Spare spare;

}  // namespace

Block::Block(Index bytes) : memory_(nullptr), bytes_(bytes) {
  if (!spare.empty() && bytes_ <= kLargestKept) {
    const auto block = spare.back();
    spare.pop_back();
    if (block.size() >= bytes_) {
      memory_ = block.data(), bytes_ = block.size();
      return;
    }
    ::operator delete(block.data(), kCacheLine);
  }
  memory_ = ::operator new(bytes_, kCacheLine);
}

Block::~Block() {
  if (bytes_ > kLargestKept) {
    ::operator delete(memory_, kCacheLine);
  } else {
    spare.emplace_back(static_cast<char*>(memory_), bytes_);
  }
}

}  // namespace c2jax
