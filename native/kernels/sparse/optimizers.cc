// The sparse optimizers. Their first outputs are the parameter and its state, which they update in place.
#include "kernels/momentum.h"
#include "rows.h"

namespace c2jax {
namespace {

// The ids that are not padding, and their rows of the gradient.
struct Gradient {
  Integers ids;
  Table rows;
  Index count, width;

  explicit Gradient(const Call& call)
      : ids{call.input("ids")},
        rows(call.input("grad")),
        count(std::clamp<Index>(Integers{call.input("count")}[0], 0, rows.rows)),
        width(rows.floats()) {}

  template <size_t N, class Rule>
  void update(const Table (&tables)[N], const Rule& rule) const {
    update_rows(ids, count, tables, rule, &rows);
  }

  // An output that has a row for each id, or null if the net does not take it.
  float* steps(const Call& call, size_t output) const {
    if (output >= call.outputs.size()) return nullptr;
    std::memset(call.outputs[output].as() + count * width, 0, (rows.rows - count) * rows.bytes);
    return call.outputs[output].as();
  }
};

template <class Read>
INLINE float mean_square(Index width, const Read& read) {
  Vec sum = {};
  for_vectors(width, [&](Index j, auto n) INLINED { sum += read(j, n) * read(j, n); });
  return sum_of(sum) / width;
}

}  // namespace

// If `rowwise`, one moment serves each row. `decay` is the weight decay: none, one for all ids, or one for each.
KERNEL(sparse_adagrad) {
  const Gradient grad(call);
  const Table param = call.outputs[0], moment = call.outputs[1];
  const float lr = call.real("lr"), epsilon = call.real("epsilon"), *decay = call.input("decay").as();
  const bool rowwise = call.integer("rowwise"), per_id = call.input("decay").size() > 1;
  grad.update({param, moment}, [=](Index id, Index i) INLINED {
    float *w = param.row(id), *h = moment.row(id);
    const float *g = grad.rows.row(i), shrink = decay ? decay[per_id ? i : 0] : 0;
    const auto decayed = [&](Index j, auto n)
                             INLINED { return decay ? load(g + j, n) + shrink * load(w + j, n) : load(g + j, n); };
    if (rowwise) {
      *h += mean_square(grad.width, decayed);
      const float rate = lr / (__builtin_sqrtf(*h) + epsilon);
      for_vectors(grad.width, [&](Index j, auto n) INLINED { store(w + j, load(w + j, n) + rate * decayed(j, n), n); });
      return;
    }
    for_vectors(grad.width, [&](Index j, auto n) INLINED {
      const Vec slope = decayed(j, n), squares = load(h + j, n) + slope * slope;
      store(h + j, squares, n);
      store(w + j, load(w + j, n) + lr / (sqrt(squares) + epsilon) * slope, n);
    });
  });
}

// `beta1` and `beta2` each come with their complement, which float32 would round badly. Unless the step is `adaptive`,
// as RAdam's first few are not, the second moment does not divide it.
KERNEL(sparse_adam) {
  const Gradient grad(call);
  const Table param = call.outputs[0], first = call.outputs[1], second = call.outputs[2];
  const float lr = call.real("lr"), epsilon = call.real("epsilon"), correction = call.real("correction");
  const float keep1 = call.real("beta1"), take1 = call.real("beta1", 1);
  const float keep2 = call.real("beta2"), take2 = call.real("beta2", 1);
  const bool rowwise = call.integer("rowwise"), adaptive = call.real("adaptive");
  float* steps = grad.steps(call, 3);
  grad.update({param, first, second}, [=](Index id, Index i) INLINED {
    float *w = param.row(id), *m = first.row(id), *v = second.row(id);
    const auto slope = [g = grad.rows.row(i)](Index j, auto n) INLINED { return load(g + j, n); };
    if (rowwise) *v = keep2 * *v + take2 * mean_square(grad.width, slope);
    for_vectors(grad.width, [&](Index j, auto n) INLINED {
      const Vec g = slope(j, n), mean = keep1 * load(m + j, n) + take1 * g;
      const Vec squares = rowwise ? splat(*v) : keep2 * load(v + j, n) + take2 * (g * g);
      const Vec step = adaptive ? correction * mean / (sqrt(squares) + epsilon) : correction * mean;
      store(m + j, mean, n);
      store(w + j, load(w + j, n) + lr * step, n);
      if (!rowwise) store(v + j, squares, n);
      if (steps) store(steps + i * grad.width + j, step, n);
    });
  });
}

KERNEL(sparse_adadelta) {
  const Gradient grad(call);
  const Table param = call.outputs[0], moment = call.outputs[1], delta = call.outputs[2];
  const float lr = call.real("lr"), epsilon = call.real("epsilon");
  const float keep = call.real("decay"), take = call.real("decay", 1);
  grad.update({param, moment, delta}, [=](Index id, Index i) INLINED {
    float *w = param.row(id), *h = moment.row(id), *d = delta.row(id);
    for_vectors(grad.width, [&](Index j, auto n) INLINED {
      const Vec g = load(grad.rows.row(i) + j, n), squares = keep * load(h + j, n) + take * (g * g);
      const Vec step = sqrt(load(d + j, n) + epsilon) / sqrt(squares + epsilon) * g;
      store(h + j, squares, n);
      store(d + j, keep * load(d + j, n) + take * (step * step), n);
      store(w + j, load(w + j, n) + lr * step, n);
    });
  });
}

KERNEL(sparse_momentum) {
  const Gradient grad(call);
  const Table param = call.outputs[0], moment = call.outputs[1];
  const Momentum momentum(call);
  float* steps = grad.steps(call, 2);
  grad.update({param, moment}, [=](Index id, Index i) INLINED {
    float *w = param.row(id), *m = moment.row(id);
    for_vectors(grad.width, [&](Index j, auto n) INLINED {
      store(steps + i * grad.width + j, momentum.update(w + j, m + j, load(grad.rows.row(i) + j, n), n), n);
    });
  });
}

// Plain SGD. A row is multiplied by `scale` once for each time that it is named, before anything is added to it.
KERNEL(scatter_weighted_sum) {
  const Gradient grad(call);
  const Table param = call.outputs[0];
  const float scale = call.real("scale"), lr = call.real("lr");
  if (scale != 1) {
    grad.update({param}, [=](Index id, Index) INLINED {
      float* w = param.row(id);
      for_vectors(grad.width, [&](Index j, auto n) INLINED { store(w + j, scale * load(w + j, n), n); });
    });
  }
  grad.update({param}, [=](Index id, Index i) INLINED { add_scaled(param.row(id), grad.rows.row(i), lr, grad.width); });
}

}  // namespace c2jax
