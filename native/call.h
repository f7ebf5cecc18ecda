// What a kernel is called with. Nothing here knows XLA.
//
// A kernel trusts the shapes and settings that its Python binding gives it. It trusts no value in a tensor.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace c2jax {

using Index = std::int64_t;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

struct Range {
  Index begin, end;

  Index size() const { return end - begin; }
  Range part(Index i, Index parts) const { return {begin + size() * i / parts, begin + size() * (i + 1) / parts}; }
};

// A dense, row-major array. An operand that the binding left out has no data.
struct Tensor {
  void* data = nullptr;
  std::span<const Index> shape;
  Index itemsize = 0;

  template <class T = float>
  T* as() const {
    return static_cast<T*>(data);
  }

  Index size() const {
    Index product = 1;
    for (Index n : shape) product *= n;
    return product;
  }
};

// The keyword arguments of `Library.launch`. An array's setting is its position among the inputs.
struct Call {
  struct Setting {
    std::string_view name;
    std::span<const Index> values;
  };

  std::vector<Tensor> inputs, outputs;
  std::vector<Setting> settings;
  std::span<const Index> starts;  // of each input, if some are parts of one array. The shape is then that of the whole

  std::span<const Index> integers(std::string_view name) const {
    for (const Setting& setting : settings) {
      if (setting.name == name) return setting.values;
    }
    return {};
  }

  // These take element `i` of a tuple. What was left out, or None, is zero or has no data.
  Index integer(std::string_view name, size_t i = 0) const {
    auto values = integers(name);
    return i < values.size() ? values[i] : 0;
  }

  Tensor input(std::string_view name, size_t i = 0) const {
    auto positions = integers(name);
    if (i >= positions.size() || positions[i] < 0) return {};
    Tensor tensor = inputs.at(positions[i]);
    if (!starts.empty()) tensor.data = tensor.as<char>() + starts[positions[i]] * tensor.itemsize;
    return tensor;
  }

  float real(std::string_view name, size_t i = 0) const {
    const float* value = input(name, i).as();
    return value ? *value : 0;
  }
};

using Kernel = void (*)(const Call&);

bool register_kernel(std::string_view name, Kernel kernel);
Kernel find_kernel(std::string_view name);

// Defines the kernel that Python launches by this name. Two of one name do not link.
#define KERNEL(name)                                                           \
  void name##_kernel(const Call&);                                             \
  static const bool name##_registered = register_kernel(#name, name##_kernel); \
  void name##_kernel(const Call& call)

}  // namespace c2jax
