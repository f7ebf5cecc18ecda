import csv
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import c2jax
from c2jax.build import BuildError, DeviceOption, Net
from c2jax.build.execution.plans import execution_step
from c2jax.build.monitoring import summaries
from c2jax.build.monitoring.analysis import analyze
from c2jax.build.monitoring.experiments import ModelTrainerLog
from c2jax.build.monitoring.printing import debug_net, to_string
from c2jax.build.net_builder import ops
from c2jax.build.task import Task, TaskGroup, WorkspaceType
from c2jax.proto import NetDef

W = np.float32([[1, -2], [3, 4]])


@pytest.mark.parametrize(
    ("modifier", "name", "want"),
    [
        (summaries.ComputeNormForBlobs(["w"], 0), "w_l2_norm", [30]),
        (summaries.ComputeNormForBlobs(["w"], 0, 1, True, 1), "w_row_1_averaged_l1_norm", [3.5]),
        (summaries.ComputeHistogramForBlobs(["w"], 0, 2, 0, 4), "w_curr_normalized_hist", [0.25] * 4),
        (summaries.ComputeStatisticsForBlobs(["w"], 0), "w_summary", [-2, 4, 1.5, 7**0.5]),
        (summaries.GetEntryFromBlobs(["w"], 0, 0, 1), "w_0_1", [[-2]]),
        (summaries.GetEntryFromBlobs(["w"], 0, 1, -1), "w_1_all", [[3, 4]]),
    ],
)
def test_summaries(modifier, name, want):
    net = Net("net")
    with pytest.raises(BuildError, match="'w' is not defined"):
        modifier(net)
    net.AddExternalInput("w")
    modifier(net, modify_output_record=True)
    assert net.output_record().field_names() == net.output_record().field_blobs() == [name]
    np.testing.assert_allclose(c2jax.run(net, c2jax.Workspace({"w": W})).fetch(name), want, rtol=1e-6)


def test_nets_and_steps_as_text():
    net = Net("net")
    net.Proto().name = "n"
    net.FC(["a/x", "a/w", "a/b"], "y", axis=1, device_option=DeviceOption(1, 2))
    options = "axis=1, device_option=DeviceOption(1, 2, '')"
    assert to_string(net) == f"n = core.Net('n')\nn.FC(['a/x', 'a/w', 'a/b'], ['y'], {options})"
    assert to_string(execution_step("s", net, num_iter=3), factor_prefixes=True, c2_syntax=False) == dedent(f"""\
        with loop(3):
            # net: n
            y = FC(a/[x, w, b], {options})""")


@pytest.mark.parametrize("c2_syntax", [True, False])
def test_a_name_stays_text(c2_syntax):
    name, net = "a\nrun(\x1b)", NetDef()
    net.name = name
    net.op.add(type=name, input=[name], output=[name]).arg.add(name=name, s=name.encode())
    text = to_string(net, c2_syntax=c2_syntax)
    assert text.count("\n") == 1 and "run" not in text.replace(repr(name), "")


def test_each_value_of_a_log_stays_under_its_heading(tmp_path):
    log = ModelTrainerLog(str(tmp_path / "run"), "two\nlines")
    log.log(1, 1, {"loss": [1, 2]})
    log.log(2, 2, {"accuracy": 3, "loss": 4})
    lines = Path(log.filename).read_text().splitlines()
    assert lines[:2] == ["# two", "# lines"]
    assert [row[6:] for row in csv.reader(lines[2:])] == [["loss"], ["[1, 2]"], ["accuracy", "loss"], ["3", "4"]]


def test_a_debug_net_prints_each_operator(capfd):
    net = Net("net")
    net.Relu("w", "y")
    assert c2jax.run(debug_net(net), c2jax.Workspace({"w": W})).fetch("y").sum() == 8
    assert "y = Relu(w)" in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("kind", "source", "message"),
    [(WorkspaceType.PRIVATE, "absent", "Blob undefined: absent"), (WorkspaceType.GLOBAL, None, "define 'out'")],
)
def test_analysis_finds_undefined_blobs_and_races(kind, source, message):
    def group(kind, source):
        with TaskGroup(kind) as tasks:
            for _ in range(2):
                with Task():
                    ops.Copy(source or ops.Const(1), "out")
        return tasks

    analyze(sound := group(WorkspaceType.PRIVATE, None))
    assert to_string(sound).count("with step(") == 2
    with pytest.raises(BuildError, match=message):
        analyze(group(kind, source))
