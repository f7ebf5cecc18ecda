"""The optimizers: each is its settings, the state that it keeps, and the operators that update a parameter."""

from typing import Any

from c2jax.build.core.iteration import BuildUniqueMutexIter
from c2jax.build.errors import ModelError
from c2jax.build.optimizer.base import Optimizer, Step, settings
from c2jax.proto import TensorProto


def _momentum_update(step: Step, param: Any, grad: Any) -> None:
    optimizer = step.optimizer
    lr, _ = step.rate(sign=1)
    momentum = step.state("_momentum", like=param)
    indices, values = ([grad.indices], grad.values) if step.sparse else ([], grad)
    getattr(step.net, step.kind("MomentumSGDUpdate"))(
        [values, momentum, lr, param, *indices],
        [values, momentum, param],
        momentum=float(optimizer.momentum),
        nesterov=optimizer.nesterov,
    )


def _in_float32(step: Step, weight_decay: float = 0.0) -> None:
    """A momentum update of the parameter, or of its float32 master copy, from which it is then cast."""
    step.require(sparse=False)
    master = (step.info.blob_copy or {}).get(TensorProto.FLOAT)
    param, grad = (master, step.net.HalfToFloat(step.grad, step.grad + "_fp32")) if master else (step.param, step.grad)
    if weight_decay:
        step.net.WeightedSum([grad, step.constant("ONE", 1), param, step.constant("fp16_wd", weight_decay)], grad)
    _momentum_update(step, param, grad)
    if master:
        step.net.FloatToHalf(master, step.param)


def _reports(step: Step) -> list[Any]:
    """The optional outputs of dense Adagrad and Wngrad: the effective learning rate, and the update."""
    asked = 2 if step.optimizer.output_effective_lr_and_update else int(step.optimizer.output_effective_lr)
    return [] if step.sparse else [step.name("_effective_lr"), step.name("_update")][:asked]


@settings
class SgdOptimizer(Optimizer):
    """Gradient descent, with momentum if `momentum` is above zero."""

    rate_name = "base_learning_rate"
    base_learning_rate: float = 0.01
    policy: str = "fixed"
    momentum: float = 0.0
    nesterov: bool = True
    sparse_dedup_aggregator: str | None = None
    lars: float | None = None

    def _update(self, step: Step) -> None:
        one = step.shared(step.constant("ONE", 1))
        if self.momentum > 0:
            _momentum_update(step, step.param, step.grad)
        else:
            step.apply("ScatterWeightedSum" if step.sparse else "WeightedSum", [], [one, *step.grads, step.rate()[0]])


@settings
class MultiPrecisionSgdOptimizer(SgdOptimizer):
    """`SgdOptimizer` that updates float16 parameters through their float32 master copies."""

    base_learning_rate: float = 0.1
    momentum: float = 0.0
    policy: str = "fixed"
    nesterov: bool = True
    sparse_dedup_aggregator: str | None = None
    lars: float | None = None

    def _update(self, step: Step) -> None:
        if TensorProto.FLOAT in (step.info.blob_copy or {}):
            _in_float32(step)
        else:
            super()._update(step)


@settings
class FP16SgdOptimizer(SgdOptimizer):
    """`MultiPrecisionSgdOptimizer` with weight decay on every parameter."""

    base_learning_rate: float = 0.1
    momentum: float = 0.0
    policy: str = "fixed"
    nesterov: bool = True
    weight_decay: float = 0.0001
    sparse_dedup_aggregator: str | None = None

    def _update(self, step: Step) -> None:
        _in_float32(step, self.weight_decay)


@settings
class WeightDecayBuilder(Optimizer):
    """Adds `weight_decay * param` to the gradient, for the optimizer that follows."""

    rate_name = "weight_decay"
    weight_decay: float = 0.0

    def _update(self, step: Step) -> None:
        step.require(sparse=False, what="weight decay")
        one, decay = step.constant("ONE", 1), step.constant("wd", self.weight_decay)
        step.net.WeightedSum([step.grad, one, step.param, decay], step.grad)


@settings
class AdagradOptimizer(Optimizer):
    """Adagrad. `rowWise` keeps one moment for each row of a table. Dense vectors, such as biases, do not decay."""

    alpha: float = 0.01
    epsilon: float = 1e-4
    decay: float = 1
    weight_decay: float = 0.0
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None
    rowWise: bool = False
    engine: str = ""
    lars: float | None = None
    output_effective_lr: bool = False
    output_effective_lr_and_update: bool = False
    weight_scale: Any = None
    counter_halflife: int = -1

    def _update(self, step: Step) -> None:
        if self.rowWise:
            step.require(sparse=True, what="rowWise=True")
        if step.sparse and self.decay != 1:
            raise ModelError(f"Adagrad on the sparse gradient of {step.info.name!r} needs decay=1, not {self.decay}")
        if self.lars is not None and self.weight_decay and not step.sparse:
            raise ModelError("Adagrad takes lars or weight_decay, not both")
        lr, iteration = step.rate()
        moment = step.row_state("_avg_squared_sum") if self.rowWise else step.state("_squared_sum")
        inputs = [*step.grads, lr]
        arguments: dict[str, Any] = {"epsilon": self.epsilon, "engine": self.engine}
        if not step.sparse:
            arguments["decay"] = float(self.decay)
        if self.weight_decay > 0 and (step.sparse or len(step.shape or ()) != 1):
            arguments["weight_decay"] = self.weight_decay
        if counting := self.counter_halflife > 0:
            counter = step.row_state("_update_counter", dtype=TensorProto.DOUBLE)
            counts = [step.row_state("_prev_update_iter", dtype=TensorProto.INT64, value=0), counter]
            step.shared(iteration)
            if self.rowWise:
                inputs.append(counter)
                arguments["counter_halflife"] = self.counter_halflife
        op_type = "RowWiseSparseAdagrad" if self.rowWise else step.kind("Adagrad")
        step.apply(op_type, [moment], inputs, _reports(step), **arguments)
        if counting and step.sparse:
            step.net.RowWiseCounter(
                [*counts, step.grad.indices, iteration], counts, counter_halflife=self.counter_halflife
            )
        if scale := self.weight_scale:
            when = {"stepsize": scale.stepsize, "upper_bound_iter": scale.upper_bound_iter}
            for blob in [step.param, moment] if scale.to_aux else [step.param]:
                step.net.WeightScale([blob, iteration], blob, scale=float(scale.scale), **when)


@settings
class WngradOptimizer(Optimizer):
    """WNGrad, which adapts one rate for each parameter tensor."""

    alpha: float = 1.0
    epsilon: float = 1e-9
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None
    engine: str = ""
    moment_init: float = 100.0
    lars: float | None = None
    output_effective_lr: bool = False
    output_effective_lr_and_update: bool = False

    def _update(self, step: Step) -> None:
        inputs = [*step.grads, step.rate()[0]]
        moment = step.state("_moment", [1], value=float(self.moment_init))
        step.apply(step.kind("Wngrad"), [moment], inputs, _reports(step), epsilon=self.epsilon, engine=self.engine)


@settings
class StormOptimizer(Optimizer):
    """STORM: momentum that reduces the gradient's variance."""

    rate_name = "lr"
    lr: float = 0.1
    momentum: float = 10.0
    beta: float = 0.1
    grad_sq_init: float = 0.01
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None
    lars: float | None = None

    def _update(self, step: Step) -> None:
        inputs = [*reversed(step.grads), step.rate()[0]]  # SparseStorm alone takes the values before the indices.
        state = [step.state("_moment"), step.state("_grad_sq_sum", [1], value=float(self.grad_sq_init))]
        step.apply(step.kind("Storm"), state, inputs, momentum=self.momentum, beta=self.beta)


@settings
class AdadeltaOptimizer(Optimizer):
    """Adadelta."""

    alpha: float = 0.01
    epsilon: float = 1e-4
    decay: float = 0.95
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None
    engine: str = ""

    def _update(self, step: Step) -> None:
        inputs = [*step.grads, step.rate()[0]]
        state = [step.state("_squared_moment"), step.state("_squared_moment_update")]
        step.apply(step.kind("Adadelta"), state, inputs, epsilon=self.epsilon, decay=self.decay, engine=self.engine)


@settings
class FtrlOptimizer(Optimizer):
    """Follow the regularized leader."""

    alpha: float = 0.01
    beta: float = 1e-4
    lambda1: float = 0
    lambda2: float = 0
    sparse_dedup_aggregator: str | None = None
    engine: str = ""

    def _update(self, step: Step) -> None:
        self._follow(step, step.kind("Ftrl"), "_ftrl_nz")

    def _follow(self, step: Step, op_type: str, suffix: str) -> None:
        arguments: dict[str, Any] = {
            name: float(getattr(self, name)) for name in ("alpha", "beta", "lambda1", "lambda2")
        }
        step.apply(op_type, [step.state(suffix, extra_shape=[2])], step.grads, engine=self.engine or "", **arguments)


class GFtrlOptimizer(FtrlOptimizer):
    """FTRL with a group lasso over each column."""

    def _update(self, step: Step) -> None:
        step.require(sparse=False)
        self._follow(step, "GFtrl", "_gftrl_nz")


@settings
class AdamOptimizer(Optimizer):
    """Adam. `rowWise`, `enableRAdam` and `use_smart_decay` are variants for sparse gradients."""

    scoped_once = True
    alpha: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    policy: str = "fixed"
    use_lr_adaption: bool = False
    lr_alpha: float = 0.01
    normalized_lr_adaption: bool = True
    sparse_dedup_aggregator: str | None = None
    rowWise: bool = False
    engine: str = ""
    enableRAdam: bool = False
    use_smart_decay: bool = False

    def _update(self, step: Step) -> None:
        if self.rowWise:
            step.require(sparse=True, what="rowWise=True")
        if step.sparse and sum(map(bool, (self.rowWise, self.enableRAdam, self.use_smart_decay))) > 1:
            raise ModelError("Adam takes only one of rowWise, enableRAdam and use_smart_decay")
        lr, iteration = step.rate()
        state = [step.state("_first_moment")]
        state.append(step.row_state("_avg_second_moment") if self.rowWise else step.state("_second_moment"))
        op_type = "RowWiseSparseAdam" if self.rowWise else step.kind("Adam")
        if self.use_smart_decay:
            last_seen = step.row_state("_last_seen", dtype=TensorProto.INT64, value=0)
            if step.sparse:
                op_type, state = "SmartDecaySparseAdam", [*state, last_seen]
        arguments = {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}
        if op_type == "SparseAdam":
            arguments["enableRAdam"] = self.enableRAdam
        effective = [f"{step.param}_effective_grad"] if self.use_lr_adaption else []
        step.apply(op_type, state, [*step.grads, lr, step.shared(iteration)], effective, **arguments)
        if effective:
            step.net.LearningRateAdaption(
                [lr, step.grads[-1], *effective],
                lr,
                lr_alpha=self.lr_alpha,
                normalized_lr_adaption=self.normalized_lr_adaption,
            )


@settings
class DecayAdagradOptimizer(Optimizer):
    """Adagrad with momentum and decoupled weight decay. Sparse gradients get plain Adagrad."""

    scoped_once = True
    alpha: float = 0.01
    beta1: float = 0.0
    beta2: float = 0.999
    epsilon: float = 0.1
    weight_decay: float = 0.0
    bias_correction_first: bool = True
    policy: str = "fixed"
    engine: str = ""

    def _update(self, step: Step) -> None:
        lr, iteration = step.rate()
        if step.sparse:
            step.apply("SparseAdagrad", [step.state("_squared_sum")], [*step.grads, lr], epsilon=self.epsilon)
            return
        state = [step.state("_first_mo1ment"), step.state("_second_moment")]  # The typo is in Caffe2's checkpoints.
        names = ("beta1", "beta2", "epsilon", "weight_decay", "bias_correction_first")
        arguments = {name: getattr(self, name) for name in names}
        step.apply("DecayAdagrad", state, [step.grad, lr, step.shared(iteration)], **arguments)


@settings
class YellowFinOptimizer(Optimizer):
    """Momentum SGD that tunes its own rate and momentum."""

    scoped_once = True
    alpha: float = 0.1
    mu: float = 0.0
    beta: float = 0.999
    curv_win_width: int = 20
    zero_debias: bool = True
    epsilon: float = 1e-6
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None

    def _update(self, step: Step) -> None:
        step.require(sparse=False)
        state = [
            step.state("_moment"),
            step.state("_lr_avg", [1], value=float(self.alpha)),
            step.state("_mu_avg", [1], value=float(self.mu)),
            step.state("_curv_win", [self.curv_win_width]),
            step.state("_g_avg"),
            step.state("_g2_avg"),
            step.state("_scalars_memory", [5]),
        ]
        iteration = step.shared(BuildUniqueMutexIter(step.init, step.net))
        arguments = {name: getattr(self, name) for name in ("beta", "epsilon", "curv_win_width", "zero_debias")}
        step.apply("YellowFin", state, [step.grad, iteration], **arguments)


@settings
class RmsPropOptimizer(Optimizer):
    """RMSProp."""

    alpha: float = 0.01
    decay: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-5
    policy: str = "fixed"
    engine: str = ""

    def _update(self, step: Step) -> None:
        step.require(sparse=False)
        one, (lr, _) = step.constant("ONE", 1), step.rate(sign=1)
        scaled = step.init.ConstantFill([step.param], step.name("_grad_o"), value=0.0)
        squares, momentum = step.state("_mean_squares"), step.state("_momentum")
        arguments = {"decay": self.decay, "momentum": self.momentum, "epsilon": self.epsilon, "engine": self.engine}
        step.net.RmsProp([step.grad, squares, momentum, one], [scaled, squares, momentum], **arguments)
        step.net.MomentumSGDUpdate([scaled, momentum, lr, step.param], [scaled, momentum, step.param])
