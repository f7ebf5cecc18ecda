#include "scratch.h"

#include <cstring>
#include <new>

namespace c2jax {
namespace {

constexpr std::align_val_t kCacheLine{64};

#ifdef __SANITIZE_ADDRESS__
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

// A block of just the right size lets the sanitizer see an overrun.
constexpr size_t kLargestKept = kSanitized ? 0 : 48 << 20;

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
  // What is read before it is written is then a NaN, a negative index, or an address that overflows.
  if (kSanitized) std::memset(memory_, 0xff, bytes_);
}

Block::~Block() {
  if (bytes_ > kLargestKept) {
    ::operator delete(memory_, kCacheLine);
  } else {
    spare.emplace_back(static_cast<char*>(memory_), bytes_);
  }
}

}  // namespace c2jax
