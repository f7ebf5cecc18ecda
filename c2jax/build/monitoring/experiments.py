"""A training run's log, as a file of comma-separated values."""

import csv
import socket
import textwrap
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any


class ExternalLogger(ABC):
    """Another place to which a `ModelTrainerLog` sends its rows."""

    def set_runtime_args(self, runtime_args: dict[str, Any]) -> None:
        """Gets the run's settings, with its `experiment_id` and `hostname`, before any row."""
        self.runtime_args = runtime_args

    @abstractmethod
    def log(self, log_dict: dict[str, Any]) -> None:
        """Gets one row."""


class ModelTrainerLog:
    """Appends to `<expname>_<date>_<time>.log`: the settings as a comment, a header, and a row for each `log`.

    A row with other columns than the one before gets a header of its own.
    """

    def __init__(
        self, expname: str, runtime_args: Any, external_loggers: Iterable[ExternalLogger] | None = None
    ) -> None:
        self.experiment_id = f"{expname}_{time.strftime('%Y%m%d_%H%M%S')}"
        self.filename = f"{self.experiment_id}.log"
        self.headers: list[str] | None = None
        self.start_time = self.last_time = time.time()
        self.last_input_count = 0
        self.external_loggers = list(external_loggers or ())
        self.logstr(textwrap.indent(str(runtime_args), "# "))
        for logger in self.external_loggers:
            settings = runtime_args if isinstance(runtime_args, Mapping) else vars(runtime_args)
            logger.set_runtime_args({**settings, "experiment_id": self.experiment_id, "hostname": socket.gethostname()})

    def logstr(self, str: str) -> None:
        with open(self.filename, "a", encoding="utf-8") as file:
            print(str, file=file)

    def log(self, input_count: int, batch_count: int, additional_values: Mapping[str, Any]) -> None:
        """Adds a row. Both counts are totals since the start."""
        now = time.time()
        seconds, inputs = now - self.last_time, input_count - self.last_input_count
        self.last_time, self.last_input_count = now, input_count
        row = {
            "time_spent": seconds,
            "cumulative_time_spent": now - self.start_time,
            "input_count": inputs,
            "cumulative_input_count": input_count,
            "cumulative_batch_count": batch_count,
            "inputs_per_sec": inputs / seconds if seconds > 0 else 0.0,
            **dict(sorted(additional_values.items())),
        }
        with open(self.filename, "a", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            if self.headers != list(row):
                self.headers = list(row)
                writer.writerow(self.headers)
            writer.writerow(map(str, row.values()))
        for logger in self.external_loggers:
            logger.log(row)
