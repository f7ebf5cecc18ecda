// An LSTM over all its steps. Without weights `w` and `bias`, its `inputs` are the whole gates, as LSTMUnit's are.
//
// In each step, a task takes some rows and some units, from their product to their new states.
#include "gates.h"
#include "kernels/products/product.h"
#include "pool.h"
#include "scratch.h"

namespace c2jax::recurrent {
namespace {

using namespace products;

enum Gate { kInput, kForget, kOutput, kCandidate, kGates };

// A state in all steps, whose rows are numbered through them.
struct History {
  Input first, later;
  Index batch;

  Input before(Index step) const { return step ? later.from((step - 1) * batch, 0) : first; }
};

// Sequences are independent, so threads that share out only rows never wait for each other. But then each reads all
// weights in each step, which takes enough rows to hide.
Grid divide(Index batch, Index size, bool has_weights) {
  constexpr Index kActivationCost = 32;  // in multiplications
  Grid grid(batch, size, kGates * (kActivationCost + (has_weights ? size : 0)));
  const Index least_rows = has_weights ? std::clamp<Index>(size / 40, 1, 32) : 1;
  if (grid.size() > 1 && batch >= least_rows * threads()) grid.down = threads(), grid.across = 1;
  return grid;
}

template <class Body>
void for_steps(Index steps, const Grid& grid, const Body& body) {
  const Index together = grid.across == 1 ? steps : 1;
  for (Index first = 0; first < steps; first += together) {
    parallel_for(grid.size(), [&](Index i) {
      for (Index step = first; step < first + together; ++step) body(step, grid[i]);
    });
  }
}

}  // namespace

// Gives the hidden states, the cell states, and the gates after activation.
KERNEL(lstm) {
  const Index steps = call.outputs[0].shape[0], batch = call.outputs[0].shape[1], size = call.outputs[0].shape[2];
  const Input inputs{call.input("inputs").as(), kGates * size}, w{call.input("w").as(), size};
  const Output hidden{call.outputs[0].as(), size}, cell{call.outputs[1].as(), size};
  const Output gates{call.outputs[2].as(), kGates * size};
  const History hiddens{{call.input("hidden").as(), size}, hidden, batch};
  const History cells{{call.input("cell").as(), size}, cell, batch};
  const float *bias = call.input("bias").as(), forget_bias = call.real("forget_bias");
  const Running running(call);

  // The panels of a block's four gates lie together, in the order of their use.
  const Grid grid = divide(batch, size, w.data);
  const Scratch memory(w.data ? kGates * round_up(size, kPanel) * size : 0);
  const auto panels = [&](Grid::Block block, Index gate) {
    return &memory[(kGates * block.left + gate * round_up(block.columns, kPanel)) * size];
  };
  parallel_ranges(w.data ? grid.across * kGates : 0, size * size / grid.across, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {
      const Grid::Block block = grid[i / kGates];
      pack(w.from(i % kGates * size + block.left, 0), true, size, block.columns, panels(block, i % kGates));
    }
  });

  for_steps(steps, grid, [&](Index step, Grid::Block block) {
    const Index top = block.top, rows = block.rows, left = block.left, columns = block.columns;
    const Index start = step * batch + top;
    const Input old_hidden = hiddens.before(step).from(top, 0), old_cell = cells.before(step).from(top, 0);
    for (int gate = 0; gate < kGates && w.data; ++gate) {
      const Result sums = Result{gates, inputs}.from(start, gate * size + left);
      multiply(old_hidden, panels(block, gate), rows, size, columns, sums);
    }
    for (Index row = 0; row < rows; ++row) {
      const float *x = inputs[start + row] + left, *h = old_hidden[row] + left, *c = old_cell[row] + left;
      float *g = gates[start + row] + left, *new_h = hidden[start + row] + left, *new_c = cell[start + row] + left;
      if (!running[start + row]) {
        for_vectors(columns, [&](Index i, Index n) INLINED {
          store(new_h + i, running.kept(load(h + i, n)), n);
          store(new_c + i, running.kept(load(c + i, n)), n);
          for (int gate = 0; gate < kGates; ++gate) store(g + gate * size + i, Vec{}, n);
        });
        continue;
      }
      // A loop for each activation, since short chains of operations overlap better.
      const auto activate = [&](Gate gate, const auto& function) INLINED {
        for_vectors(columns, [&](Index i, auto n) INLINED {
          const Index at = gate * size + i;
          store(g + at, function(w.data ? load(g + at, n) + load(bias + left + at, n) : load(x + at, n)), n);
        });
      };
      for (Gate gate : {kInput, kForget, kOutput}) {
        activate(gate, [shift = gate == kForget ? forget_bias : 0](Vec sum) INLINED { return sigmoid(sum + shift); });
      }
      activate(kCandidate, [](Vec sum) INLINED { return tanh(sum); });
      for_vectors(columns, [&](Index i, auto n) INLINED {
        const auto y = [&](Gate gate) INLINED { return load(g + gate * size + i, n); };
        const Vec next = y(kForget) * load(c + i, n) + y(kInput) * y(kCandidate);
        store(new_c + i, next, n);
        store(new_h + i, y(kOutput) * tanh(next), n);
      });
    }
  });
}

// Gives the gradients of the inputs, over the activated gates, and those of the first hidden and cell states.
KERNEL(lstm_gradient) {
  const auto shape = call.input("cells").shape;
  const Index steps = shape[0], batch = shape[1], size = shape[2];
  const Output gates{call.outputs[0].as(), kGates * size};
  const Output d_hidden{call.outputs[1].as(), size}, d_cell{call.outputs[2].as(), size};  // of the step at hand
  const Input hidden_seeds{call.input("d_hidden").as(), size}, cell_seeds{call.input("d_cell").as(), size};
  const History cells{{call.input("cell").as(), size}, {call.input("cells").as(), size}, batch};
  const Input w{call.input("w").as(), size};
  const Running running(call);

  const Index depth = kGates * size;
  const Scratch panels(w.data ? depth * round_up(size, kPanel) : 0);
  parallel_ranges(w.data ? ceil_div(size, kPanel) : 0, depth * kPanel, [&](Index first, Index last) {
    const Index left = first * kPanel;
    pack(w.from(0, left), false, depth, std::min(size, last * kPanel) - left, &panels[left * depth]);
  });

  const auto pull_back = [&](Index step, Grid::Block block) {
    const Index top = block.top, rows = block.rows, left = block.left, columns = block.columns;
    const bool last = step == steps - 1;
    for (Index row = top; row < top + rows; ++row) {
      const Index at = step * batch + row;
      const float *old_c = cells.before(step)[row] + left, *c = cells.later[at] + left;
      float *g = gates[at] + left, *d_h = d_hidden[row] + left, *d_c = d_cell[row] + left;
      for_vectors(columns, [&](Index i, auto n) INLINED {
        Vec dh = last ? Vec{} : load(d_h + i, n), dc = last ? Vec{} : load(d_c + i, n);
        if (hidden_seeds.data) dh += load(hidden_seeds[at] + left + i, n);
        if (cell_seeds.data) dc += load(cell_seeds[at] + left + i, n);
        if (!running[at]) {  // its gates are zeros already
          store(d_h + i, running.kept(dh), n);
          return store(d_c + i, running.kept(dc), n);
        }
        Vec y[kGates];
        UNROLL for (int gate = 0; gate < kGates; ++gate) y[gate] = load(g + gate * size + i, n);
        const Vec squashed = tanh(load(c + i, n));
        dc += dh * y[kOutput] * tanh_slope(squashed);
        store(g + kInput * size + i, dc * y[kCandidate] * sigmoid_slope(y[kInput]), n);
        store(g + kForget * size + i, dc * load(old_c + i, n) * sigmoid_slope(y[kForget]), n);
        store(g + kOutput * size + i, dh * squashed * sigmoid_slope(y[kOutput]), n);
        store(g + kCandidate * size + i, dc * y[kInput] * tanh_slope(y[kCandidate]), n);
        store(d_h + i, Vec{}, n);
        store(d_c + i, dc * y[kForget], n);
      });
    }
  };

  // A step's product needs all units of the step after it, so each task does that first.
  for_steps(steps + bool(w.data), divide(batch, size, w.data), [&](Index done, Grid::Block block) {
    const auto [top, rows, left, columns] = block;
    if (done && w.data) {
      const Output sum = d_hidden.from(top, left);
      multiply(gates.from((steps - done) * batch + top, 0), &panels[left * depth], rows, depth, columns, {sum, sum});
    }
    if (done < steps) pull_back(steps - 1 - done, block);
  });
}

}  // namespace c2jax::recurrent
