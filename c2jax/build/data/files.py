"""Readers of a dataset that was saved as a database, with a blob for each field."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from c2jax.build.data.dataio import Reader
from c2jax.build.data.dataset import Dataset
from c2jax.build.data.pipeline import pipe
from c2jax.build.errors import BuildError
from c2jax.build.execution.plans import ExecutionStep, execution_step
from c2jax.build.net import Net
from c2jax.build.schema import NewRecord, from_column_list
from c2jax.build.scopes import NameScope
from c2jax.build.task import Cluster, TaskGroup
from c2jax.io.checkpoints import read_checkpoint


class DBFileReader(Reader):
    """Loads all of a database when its task starts, and reads it in shuffled batches, for ever with `loop_over`.

    The fields are `field_names`, or else the database's blobs.
    """

    default_name_suffix = "db_file_reader"

    def __init__(
        self,
        db_path: Any,
        db_type: str,
        name: str | None = None,
        batch_size: int = 100,
        loop_over: bool = False,
        field_names: Sequence[str] | None = None,
    ) -> None:
        self.db_path, self.db_type = str(Path(db_path).expanduser()), db_type
        self.name = name or f"{Path(db_path).name.split('.')[0]}_{self.default_name_suffix}"
        self.batch_size, self.loop_over = batch_size, loop_over
        super().__init__(self._init_reader_schema(field_names))
        self._reader: Reader | None = None

    def _init_reader_schema(self, field_names: Sequence[str] | None = None) -> Any:
        if field_names:
            return from_column_list(list(field_names))
        if not Path(self.db_path).exists():
            raise BuildError(f"There is no database {self.db_path} to tell the fields. Make it, or give field_names.")
        wanted: dict[str, bool] = {}  # none of them, in the order in which they were saved
        read_checkpoint(Path(self.db_path), self.db_type, lambda name: wanted.setdefault(name, False))
        return from_column_list(list(wanted))

    def setup_ex(self, init_net: Net, finish_net: Net | None) -> None:
        with NameScope(self.name):
            dataset = Dataset(NewRecord(init_net, self.schema()), f"{self.name}_dataset")
            init_net.Load([], dataset.get_blobs(), source_blob_names=dataset.fields, **self._database())
            self._reader = reader = dataset.random_reader(
                init_net, batch_size=self.batch_size, loop_over=self.loop_over
            )
            reader.sort_and_shuffle(init_net)
            reader.computeoffset(init_net)

    def read(self, read_net: Net) -> tuple[Any, Any]:
        if self._reader is None:
            raise BuildError(f"Reader {self.name!r} first needs a call of setup_ex.")
        return self._reader.read(read_net)

    def _database(self) -> dict[str, Any]:
        return {"db": self.db_path, "db_type": self.db_type, "absolute_path": True}


class CachedReader(DBFileReader):
    """Reads what `original_reader` gave when `build_cache_step` was run."""

    default_name_suffix = "cached_reader"

    def __init__(
        self,
        original_reader: Reader,
        db_path: Any,
        db_type: str = "LevelDB",
        name: str | None = None,
        batch_size: int = 100,
        loop_over: bool = False,
    ) -> None:
        self.original_reader = original_reader
        super().__init__(db_path, db_type, name, batch_size, loop_over)

    def _init_reader_schema(self, field_names: Sequence[str] | None = None) -> Any:
        return self.original_reader.schema()

    def build_cache_step(self, overwrite: bool = False) -> ExecutionStep:
        """A step that saves all of the original reader's records, unless the database exists by now."""
        if Path(self.db_path).exists() and not overwrite:
            return execution_step("build_step", [])
        init_net, save_net = Net("cache_init"), Net("cache_save")
        dataset = Dataset(self.schema().clone_schema(), self.name)
        with NameScope(self.name):
            dataset.init_empty(init_net)
        with Cluster(), TaskGroup() as group:
            pipe(self.original_reader, dataset.writer())
        save_net.Save(dataset.get_blobs(), [], blob_name_overrides=dataset.fields, **self._database())
        return execution_step("build_cache", [init_net, group.to_task().get_step(), save_net], create_workspace=True)
