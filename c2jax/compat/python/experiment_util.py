"""`caffe2.python.experiment_util`."""

from c2jax.build.monitoring.experiments import ExternalLogger, ModelTrainerLog

__all__ = ["ExternalLogger", "ModelTrainerLog"]
