"""docs/operators.md is current, and accounts for every operator type that Caffe2 1.10 registers."""

import runpy
from pathlib import Path

import pytest

import c2jax
from c2jax.build import Net
from c2jax.errors import UnknownOperatorError
from c2jax.ir.absent import ABSENT
from c2jax.ir.table import find
from tests.nets import net, op

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "operator_table.py"))
LISTED = {row[0] for row in SCRIPT["rows"]()}
LEFT_OUT = {name for each in ABSENT for name in each.names.split()}


def test_the_page_is_current():
    current = SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["page"]()
    assert current, "run scripts/operator_table.py"


def test_each_of_caffe2s_operators_runs_or_has_a_reason():
    """The file holds the 619 forward types, and those that exist only for some engine."""
    names = set(Path(__file__).with_name("caffe2_operators.txt").read_text().split())
    assert len(names) > 619
    assert names - LISTED - LEFT_OUT == {"DropoutGrad"}  # a gradient operator
    assert [name for name in LISTED if not find(name)] == []
    assert [name for name in LEFT_OUT if find(name)] == []


def test_errors_give_the_reason_and_the_advice():
    with pytest.raises(UnknownOperatorError, match=r"(?s)Allreduce.*Gloo.*`mesh`.*UnsafeCoalesce.*memory"):
        c2jax.run(net(op("Allreduce", "x", "x"), op("UnsafeCoalesce", "q", "y")), c2jax.Workspace({}))
    with pytest.raises(UnknownOperatorError, match=r"Allreduce.*Gloo.*`mesh`"):
        Net("built").Allreduce("x")
