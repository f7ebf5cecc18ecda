"""Schemas: nested structs, lists and maps, stored as flat columns with one blob each.

`fields` and `containers` are the tree, `conversions` makes and compares trees, and `records` gives them a net's blobs.
"""

from c2jax.build.schema.containers import (
    List,
    ListWithEvicted,
    Map,
    MapWithEvicted,
    NamedTuple,
    RawTuple,
    Struct,
    Tuple,
)
from c2jax.build.schema.conversions import (
    as_record,
    attach_metadata_to_scalars,
    equal_schemas,
    from_blob_list,
    from_column_list,
    from_dtype,
    is_schema_subset,
    schema_check,
)
from c2jax.build.schema.dtypes import data_type_for_dtype, dtype_for_core_type
from c2jax.build.schema.fields import FIELD_SEPARATOR, Field, Scalar, SchemaError
from c2jax.build.schema.metadata import FeatureSpec, Metadata
from c2jax.build.schema.records import ConstRecord, InitEmptyRecord, NewRecord

__all__ = [
    "FIELD_SEPARATOR",
    "ConstRecord",
    "FeatureSpec",
    "Field",
    "InitEmptyRecord",
    "List",
    "ListWithEvicted",
    "Map",
    "MapWithEvicted",
    "Metadata",
    "NamedTuple",
    "NewRecord",
    "RawTuple",
    "Scalar",
    "SchemaError",
    "Struct",
    "Tuple",
    "as_record",
    "attach_metadata_to_scalars",
    "data_type_for_dtype",
    "dtype_for_core_type",
    "equal_schemas",
    "from_blob_list",
    "from_column_list",
    "from_dtype",
    "is_schema_subset",
    "schema_check",
]
