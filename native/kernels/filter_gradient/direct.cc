// A filter's gradient by its definition, one box of output pixels at a time.
#include "boxes.h"

namespace c2jax::filter_gradient {

void direct(const Call& call) {
  const Index groups = call.integer("groups"), channels = call.input("x").shape[4], depth = channels / groups;
  const Strips inputs{channels, depth, ceil_div(depth, ceil_div(depth, kLine))};
  const Strips outputs = panels_of(call.input("dy"), groups);
  // Neighbouring taps lie next to each other in a strip, and fill tiles better together: a stem has only 3 channels.
  const Axis width = axis_of(call, 3);
  const Index run = width.gap() == 1 ? width.kernel : 1;
  for_boxes(call, inputs, outputs, groups > 1 ? 128 : 256,
            [&](const Task& task, const Packed& x, const Packed& dy, bool is_first) {
              std::vector<Index> rows(run * inputs.pitch);
              for (Index i = 0; i < task.inputs.size(); ++i) {
                const Index first = (task.inputs.begin + i) * inputs.pitch;
                for (Index tap = 0, row = 0; tap < run; ++tap) {
                  for (Index c = first; c < first + inputs.pitch; ++c) {
                    rows[row++] = c < depth ? (tap * depth + c) * outputs.channels : -1;
                  }
                }
                for (Index g = 0; g < task.groups.size(); ++g) {
                  const Range columns = outputs.span(task.groups.begin + g, task.outputs);
                  const Products products{x.windows(), outputs.pitch, dy.strip_size(), columns.size(), is_first};
                  for (size_t tap = 0; tap < x.taps().size(); tap += run) {
                    products.add(x.strip(g * task.inputs.size() + i) + x.taps()[tap], dy.strip(g * task.outputs.size()),
                                 rows, task.dw + tap * depth * outputs.channels + columns.begin);
                  }
                }
              }
            });
}

KERNEL(filter_gradient) { direct(call); }

}  // namespace c2jax::filter_gradient
