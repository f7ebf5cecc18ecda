"""Fields made of other fields. Each holds its own copies of those that it is given."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from c2jax.build.schema.fields import FIELD_SEPARATOR, Field, Scalar, SchemaError, _normalize_field
from c2jax.errors import near


class Struct(Field):
    """Named fields, as `(name, field)` pairs. A name such as "a:b" makes a struct inside this one."""

    fields: dict[str, Field]

    def __init__(self, *fields: tuple[str, Any]) -> None:
        children: dict[str, Field] = {}
        for path, given in fields:
            name, _, below = path.partition(FIELD_SEPARATOR)
            if not path or path == "lengths":
                raise SchemaError(f"A field cannot be named {path!r}. Choose another name.")
            child = Struct((below, given)) if below else _normalize_field(given)
            if name in children:
                earlier = children[name]
                if not (isinstance(earlier, Struct) and isinstance(child, Struct)):
                    raise ValueError(f"Two fields are named {name!r}. Rename one.")
                child = earlier + child
            children[name] = child
        super().__init__(children.values())
        self.fields = children

    def _children(self) -> dict[str, Field]:
        return self.fields

    def get_children(self) -> list[tuple[str, Field]]:
        return list(self.fields.items())

    def clone(self, keep_blobs: bool = True) -> Self:
        copy = object.__new__(type(self))  # each child is copied once, and a subclass may take other arguments
        children = {name: child.clone(keep_blobs) for name, child in self.fields.items()}
        Field.__init__(copy, children.values())
        copy.fields = children
        return copy

    def get(self, item: str, default_value: Any = None) -> Any:
        return self.fields.get(item, default_value)

    def __len__(self) -> int:
        return len(self.fields)

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields.values())

    def __contains__(self, item: str) -> bool:
        try:
            self._at(item)
        except KeyError:
            return False
        return True

    def __getitem__(self, item: Any) -> Any:
        """A field by name, path or position. Several of those give a struct of the chosen fields."""
        if isinstance(item, list | tuple):
            return Struct(*((self._name(each), self[each]) for each in item))
        return self._at(self._name(item))

    def _name(self, item: Any) -> str:
        return list(self.fields)[item] if isinstance(item, int | np.integer) else item

    def __getattr__(self, item: str) -> Any:
        fields = vars(self).get("fields", {})  # unpickling asks before there are any
        if item not in fields:
            raise AttributeError(f"The struct has no field {item!r}{near(item, fields)}")
        return fields[item]

    def __setattr__(self, key: str, value: Any) -> None:
        if "fields" in vars(self) and not key.startswith("_"):
            raise TypeError("A Struct cannot be changed. Make a new one with + or -.")
        super().__setattr__(key, value)

    def __add__(self, other: "Struct") -> "Struct":
        """The fields of both. Structs of one name are merged."""
        if not isinstance(other, Struct):
            return NotImplemented
        merged = dict(self.fields)
        for name, right in other.fields.items():
            left = merged.get(name)
            if left is None:
                merged[name] = right
            elif isinstance(left, Struct) and isinstance(right, Struct):
                merged[name] = left + right
            else:
                raise TypeError(f"Both sides have a field {name!r}, and only structs can be merged.")
        return Struct(*merged.items())

    def __sub__(self, other: "Struct") -> "Struct":
        """The fields that `other` lacks. An inner struct that loses all of its fields goes too."""
        if not isinstance(other, Struct):
            return NotImplemented
        kept = []
        for name, left in self.fields.items():
            right = other.fields.get(name)
            if right is None:
                kept.append((name, left))
            elif type(left) is not type(right):
                raise TypeError(f"{name!r} is a {type(left).__name__} on the left, but a {type(right).__name__}.")
            elif isinstance(left, Struct) and isinstance(right, Struct) and (rest := left - right):
                kept.append((name, rest))
        return Struct(*kept)


class List(Field):
    """A list in each record: `lengths` says how many rows of `items` belong to each."""

    def __init__(self, values: Any, lengths_blob: Any = None) -> None:
        self.lengths = _column(lengths_blob, np.int32)
        self._items = _normalize_field(values)
        super().__init__(self._children().values())

    def _children(self) -> dict[str, Field]:
        return {"lengths": self.lengths, "values": self._items}

    def clone(self, keep_blobs: bool = True) -> Self:
        lengths, values, *more = (child.clone(keep_blobs) for child in self._children().values())
        return type(self)(values, lengths, *more)

    def __getitem__(self, item: str) -> Any:
        return self._at(item)

    def __getattr__(self, item: str) -> Any:
        """The fields of a list of structs. In any other list, `items` and `value` are the one field."""
        items = vars(self).get("_items")
        if isinstance(items, Struct) and not item.startswith("__"):
            return getattr(items, item)
        if items is not None and item in ("items", "value"):
            return items
        raise AttributeError(f"The list has no field {item!r}")


class ListWithEvicted(List):
    """A list with a column of the ids that a hashing step has evicted."""

    def __init__(self, values: Any, lengths_blob: Any = None, evicted_values: Any = None) -> None:
        self._evicted_values = _column(evicted_values, np.int64)
        super().__init__(values, lengths_blob)

    def _children(self) -> dict[str, Field]:
        return {**super()._children(), "_evicted_values": self._evicted_values}


def _column(given: Any, dtype: type) -> Scalar:
    if isinstance(given, Field) and not isinstance(given, Scalar):
        raise SchemaError(f"A list's lengths and evicted ids are scalars, not a {type(given).__name__}.")
    return given.clone() if isinstance(given, Scalar) else Scalar(dtype, given)


def Map(keys: Any, values: Any, keys_name: str = "keys", values_name: str = "values", lengths_blob: Any = None) -> List:
    """A list of keys and their values."""
    return List(Struct((keys_name, keys), (values_name, values)), lengths_blob)


def MapWithEvicted(
    keys: Any,
    values: Any,
    keys_name: str = "keys",
    values_name: str = "values",
    lengths_blob: Any = None,
    evicted_values: Any = None,
) -> ListWithEvicted:
    return ListWithEvicted(Struct((keys_name, keys), (values_name, values)), lengths_blob, evicted_values)


def NamedTuple(name_prefix: str, *fields: Any) -> Struct:
    """A struct whose fields are numbered: `prefix_0`, `prefix_1` and so on."""
    return _numbered(name_prefix, fields)


def Tuple(*fields: Any) -> Struct:
    return _numbered("field", fields)


def RawTuple(num_fields: int, name_prefix: str = "field") -> Struct:
    """A tuple of scalars of unknown type."""
    if num_fields < 0:
        raise SchemaError(f"A tuple cannot have {num_fields} fields.")
    return _numbered(name_prefix, [np.void] * num_fields)


def _numbered(prefix: str, fields: Iterable[Any]) -> Struct:
    return Struct(*((f"{prefix}_{position}", field) for position, field in enumerate(fields)))
