import sys
import tracemalloc

import numpy as np
import pytest

from c2jax.compat import current
from c2jax.compat.python import workspace
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import net, op

MANY = 2000


def work_of(function):
    """How many lines of Python it runs, and the most bytes that it holds. Copying a dict shows only in the second."""
    lines, tracer = 0, sys.gettrace()

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    tracemalloc.start()
    sys.settrace(count)
    try:
        function()
        return np.array([lines, tracemalloc.get_traced_memory()[1]])
    finally:
        sys.settrace(tracer)
        tracemalloc.stop()


@pytest.mark.parametrize("output", ["x", "y"])
def test_a_run_does_no_work_for_the_blobs_that_it_does_not_name(output):
    def least_work():
        """Now and then a run tidies up, at a cost that is spread over many runs."""
        return np.min([work_of(lambda: workspace.RunNet("step")) for _ in range(3)], axis=0)

    workspace.FeedBlob("x", np.ones(3, np.float32))
    workspace.CreateNet(net(op("Sin", "x", output), name="step"))
    workspace.RunNet("step", 2)
    alone = least_work()
    for i in range(MANY):
        workspace.FeedBlob(f"other_{i}", b"")
    assert len(current.store().names()) > MANY
    lines, held = least_work() - alone
    assert lines < MANY / 10 and held < MANY
