"""`workspace.C.OpSchema`: an operator's signature, in the form that Caffe2's tools read."""

import inspect
from dataclasses import dataclass
from typing import ClassVar

from c2jax.ir.signature import REQUIRED
from c2jax.ops.registry import function_for

_ANY_NUMBER = 2**31 - 1


@dataclass(frozen=True)
class Argument:
    name: str
    description: str
    required: bool


@dataclass(frozen=True)
class OpSchema:
    doc: str
    args: list[Argument]
    input_desc: list[tuple[str, str]]
    min_input: int
    max_input: int
    min_output: int  # at most 1, since a net may name only the first few
    max_output: int
    inf: ClassVar[int] = _ANY_NUMBER
    private: ClassVar[bool] = False

    @classmethod
    def get(cls, op_type: str) -> "OpSchema | None":
        if not (operator := function_for(op_type)):
            return None
        signature, outputs = operator.signature, operator.num_outputs
        return cls(
            doc=inspect.getdoc(operator.function) or "",
            args=[
                Argument(
                    name, "" if each.default is REQUIRED else f"default: {each.default!r}", each.default is REQUIRED
                )
                for name, each in signature.arguments.items()
            ],
            input_desc=[(each.name, "" if each.default is REQUIRED else "optional") for each in signature.inputs],
            min_input=sum(each.default is REQUIRED for each in signature.inputs),
            max_input=_ANY_NUMBER if signature.variadic else len(signature.inputs),
            min_output=int(outputs != 0),
            max_output=_ANY_NUMBER if outputs is None else outputs,
        )

    def num_inputs_allowed(self, count: int) -> bool:
        return self.min_input <= count <= self.max_input

    def num_outputs_allowed(self, count: int) -> bool:
        return self.min_output <= count <= self.max_output

    def CalculateOutput(self, num_input: int) -> int:
        """The number of all its outputs, or -1 if that depends on the net."""
        return -1 if self.max_output == self.inf else self.max_output
