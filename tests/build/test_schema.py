import pickle

import jax
import numpy as np
import pytest

from c2jax import run
from c2jax.build import schema
from c2jax.build.blobs import BlobReference
from c2jax.build.net import Net
from c2jax.build.schema import List, Map, Metadata, Scalar, SchemaError, Struct
from c2jax.build.scopes import NameScope

ROW = Struct(("id", np.int64), ("points", List(Scalar((np.float32, 3)))), ("user:tags", Map(np.int32, str)))
COLUMNS = [
    "id",
    "points:lengths",
    "points:values",
    *(f"user:tags:{c}" for c in ("lengths", "values:keys", "values:values")),
]


def test_a_tree_is_stored_as_flat_columns():
    assert ROW.field_names() == COLUMNS
    assert ROW.points.items.field_type() == np.dtype((np.float32, (3,)))
    assert (ROW.user.tags.slice(), ROW.user.tags.keys.id(), ROW[0].id()) == (slice(3, 6), 4, 0)
    assert ROW["user:tags:values:keys"] is ROW.user.tags.keys
    assert "user:tags" in ROW and "user:name" not in ROW
    assert ROW["points", 0].field_names() == [*COLUMNS[1:3], "id"]


def test_a_schema_survives_flattening_cloning_and_pickling():
    assert schema.from_column_list(COLUMNS, ROW.field_types()) == ROW.clone() == pickle.loads(pickle.dumps(ROW)) == ROW
    evicted = schema.MapWithEvicted(np.int64, np.float32)
    assert type(schema.from_column_list(evicted.field_names())) is type(evicted.clone()) is schema.ListWithEvicted


def test_structs_add_and_subtract_level_by_level():
    extra = Struct(("user:age", np.int32))
    assert (ROW + extra).field_names() == [*COLUMNS, "user:age"]
    assert ROW + extra - extra == ROW
    assert list((ROW - ROW["user",]).fields) == ["id", "points"]


def test_arrays_are_cast_and_give_a_column_its_shape():
    record = schema.from_blob_list(schema.Tuple(np.float32, Scalar((np.int32, 2))), [np.ones((4, 5), int), []])
    assert record.field_types() == [np.dtype((np.float32, (5,))), np.dtype((np.int32, (2,)))]
    assert (record[0]().dtype, record[1]().shape) == (np.float32, (0, 2))
    assert record.clone_schema()[0].dtype == np.float32


def test_other_descriptions_become_records():
    record = schema.as_record({"a": BlobReference("x"), "b": [BlobReference("y"), np.ones(1)]})
    assert record.field_names() == ["a", "b:field_0", "b:field_1"]
    structured = schema.from_dtype([("a", np.int32), ("b", [("c", np.int8)], (3,))])
    assert structured == Struct(("a", np.int32), ("b:c", Scalar((np.int8, 3))))


def test_metadata_counts_in_equality_only_where_asked():
    limited = Scalar(np.int32, metadata=Metadata(categorical_limit=5))
    assert limited != Scalar(np.int32) and schema.equal_schemas(limited, Scalar(np.int32))
    assert not schema.equal_schemas(limited, Scalar(np.int32), check_field_metas=True)


def test_a_net_makes_and_fills_records():
    net = Net("records")
    with NameScope("in"):
        empty = schema.InitEmptyRecord(net, ROW)
    constant = schema.ConstRecord(net, Struct(("n", np.int32([1, 2]))))
    ws = run(net, {})
    assert empty.field_blobs() == [f"in/{name}" for name in COLUMNS] and not ROW.has_blobs()
    assert (ws.fetch(empty.points.items()).shape, ws.fetch(empty.id()).dtype) == ((0, 3), np.int64)
    assert ws.fetch(constant.n()).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (SchemaError, "no blob", lambda: ROW.field_blobs()),
        (SchemaError, "1 values", lambda: schema.from_blob_list(ROW, [1])),
        (SchemaError, "holds int32", lambda: schema.from_blob_list(Scalar(np.int32), [np.ones(1)], True)),
        (SchemaError, "integers", lambda: Scalar(np.float32, metadata=Metadata(3))),
        (SchemaError, "one name", lambda: schema.from_column_list(["a", "a:b"])),
        (ValueError, "Two fields", lambda: Struct(("a", np.int32), ("a", np.int32))),
        (TypeError, "only structs", lambda: ROW + ROW),
        (TypeError, "cannot be changed", lambda: setattr(ROW, "id", Scalar())),
        (AttributeError, "did you mean 'points'", lambda: ROW.point),
        (KeyError, "no field", lambda: ROW["user:name"]),
    ],
)
def test_refuses(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_a_record_is_a_pytree():
    kind = schema.Struct(("x", np.float32), ("ids", schema.Map(np.int32, np.float32)))
    record = schema.from_blob_list(kind, [[[1, 2]], [1], [7], [0.5]])
    paths = [jax.tree_util.keystr(path, simple=True) for path, _ in jax.tree.leaves_with_path(record)]
    assert paths == kind.field_names()
    result = jax.jit(lambda given: given + schema.Struct(("twice", 2 * given.x())))(record)
    assert result.twice().tolist() == [[2, 4]]
    assert result[["x", "ids"]] == record
    assert jax.tree.structure(result.ids) == jax.tree.structure(record.ids)


def test_a_value_that_does_not_fit_names_its_field():
    with pytest.raises(schema.SchemaError, match="Field 'a:b:values' holds int64"):
        schema.from_blob_list(schema.Struct(("a:b", schema.List(np.int64))), [[2], [[1], [2, 3]]])
