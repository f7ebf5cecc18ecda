"""Optimizers, and the `build_*` functions that append their updates to a model.

`rules` has a class for each optimizer, `base` what they share, and `builders` applies one to all of a model.
"""

from c2jax.build.optimizer.base import Optimizer
from c2jax.build.optimizer.builders import add_weight_decay, builder
from c2jax.build.optimizer.rules import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    DecayAdagradOptimizer,
    FP16SgdOptimizer,
    FtrlOptimizer,
    GFtrlOptimizer,
    MultiPrecisionSgdOptimizer,
    RmsPropOptimizer,
    SgdOptimizer,
    StormOptimizer,
    WngradOptimizer,
    YellowFinOptimizer,
)

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "DecayAdagradOptimizer",
    "FP16SgdOptimizer",
    "FtrlOptimizer",
    "GFtrlOptimizer",
    "MultiPrecisionSgdOptimizer",
    "Optimizer",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "StormOptimizer",
    "WngradOptimizer",
    "YellowFinOptimizer",
    "add_weight_decay",
    "build_adadelta",
    "build_adagrad",
    "build_adam",
    "build_decay_adagrad",
    "build_fp16_sgd",
    "build_ftrl",
    "build_gftrl",
    "build_multi_precision_sgd",
    "build_rms_prop",
    "build_sgd",
    "build_storm",
    "build_wngrad",
    "build_yellowfin",
]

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
