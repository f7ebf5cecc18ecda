"""`caffe2.python.optimizer`. Here optimizers are numbered across the process, as the names of their blobs show."""

from collections import Counter
from typing import Any

import numpy as np

from c2jax.build.optimizer import base, builders, rules
from c2jax.build.optimizer.builders import LR_INJECTION, builder
from c2jax.compat.python import core, scope, utils, workspace  # noqa: F401

AuxOptimizerParams = base.AuxOptimizerParams
add_weight_decay = builders.add_weight_decay
get_param_device = builders.get_param_device
_build = builders.optimize
_get_param_to_device = builders.blob_devices

_optimizer_instance_count: Counter[str] = Counter()


def reset_optimizer_instance_count() -> None:
    _optimizer_instance_count.clear()


class Optimizer(base.Optimizer):
    """An optimizer that takes its number when it is made."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._instance_num = _optimizer_instance_count[type(self).__name__]
        _optimizer_instance_count[type(self).__name__] += 1


def _counted(kind: type[base.Optimizer]) -> Any:
    return type(kind.__name__, (Optimizer, kind), {"__doc__": kind.__doc__})


def get_lr_injection() -> Any:
    """The factor on the learning rate of a model built with `allow_lr_injection=True`."""
    return workspace.FetchBlob(LR_INJECTION)


def set_lr_injection(lr_injection_value: float) -> None:
    workspace.FeedBlob(LR_INJECTION, np.array([lr_injection_value], np.float32))


SgdOptimizer = _counted(rules.SgdOptimizer)
MultiPrecisionSgdOptimizer = _counted(rules.MultiPrecisionSgdOptimizer)
FP16SgdOptimizer = _counted(rules.FP16SgdOptimizer)
AdagradOptimizer = _counted(rules.AdagradOptimizer)
WngradOptimizer = _counted(rules.WngradOptimizer)
StormOptimizer = _counted(rules.StormOptimizer)
AdadeltaOptimizer = _counted(rules.AdadeltaOptimizer)
FtrlOptimizer = _counted(rules.FtrlOptimizer)
GFtrlOptimizer = _counted(rules.GFtrlOptimizer)
AdamOptimizer = _counted(rules.AdamOptimizer)
DecayAdagradOptimizer = _counted(rules.DecayAdagradOptimizer)
YellowFinOptimizer = _counted(rules.YellowFinOptimizer)
RmsPropOptimizer = _counted(rules.RmsPropOptimizer)
WeightDecayBuilder = _counted(rules.WeightDecayBuilder)

build_sgd = builder(SgdOptimizer)
build_multi_precision_sgd = builder(MultiPrecisionSgdOptimizer)
build_fp16_sgd = builder(FP16SgdOptimizer)
build_adagrad = builder(AdagradOptimizer)
build_wngrad = builder(WngradOptimizer)
build_storm = builder(StormOptimizer)
build_adadelta = builder(AdadeltaOptimizer)
build_ftrl = builder(FtrlOptimizer)
build_gftrl = builder(GFtrlOptimizer)
build_adam = builder(AdamOptimizer)
build_decay_adagrad = builder(DecayAdagradOptimizer)
build_yellowfin = builder(YellowFinOptimizer)
build_rms_prop = builder(RmsPropOptimizer)
