import copy
import pickle
import threading
import warnings

import numpy as np
import pytest

import c2jax
from c2jax.build import BlobReference, CreateOperator, DeviceOption, DeviceScope, NameScope, Net, schema
from c2jax.build.core.arguments import MakeArgument
from c2jax.build.core.functional import Functional
from c2jax.build.errors import BuildError
from c2jax.build.net import clone_and_bind_net
from c2jax.build.scopes import CurrentNameScope
from c2jax.io.files import root_folder
from c2jax.ir.signature import argument_value
from tests.build.modes import script  # noqa: F401


def blobs_of(net):
    return [(list(op.input), list(op.output)) for op in net.Proto().op]


def test_scopes_apply_to_strings_but_not_to_references():
    with NameScope("a"), NameScope("b"), DeviceScope(DeviceOption(1, 2)):
        op = CreateOperator("Add", ["x", BlobReference("w")], "y", random_seed=3)
    assert (op.input, op.output) == (["a/b/x", "w"], ["a/b/y"])
    assert op.device_option == DeviceOption(1, 2, random_seed=3)


def test_a_thread_has_its_own_scope():
    seen = []
    with NameScope("a"):
        thread = threading.Thread(target=lambda: seen.append(CurrentNameScope()))
        thread.start()
        thread.join()
    assert seen == [""]


def test_automatic_names_never_clash():
    a, b = Net("twin"), Net("twin")
    names = [a.Relu("x"), a.Relu("x"), b.Relu("x"), *a.Split("x", 2), *a.Split("x", 2), a.NextBlob(), a.NextBlob()]
    assert len(set(names)) == len(names)
    assert names[0] == f"{a.Name()}/Relu"
    assert a.external_inputs == ["x"]


def test_references_chain_operators():
    net = Net("chain")
    y = net.Const([-1.0, 2.0]).Relu().Add(net.Const([1.0, 1.0]), "y")
    np.testing.assert_array_equal(c2jax.run(net, {}).fetch(str(y)), np.float32([1, 3]), strict=True)


def test_a_mistyped_operator_raises():
    with pytest.raises(AttributeError, match="did you mean 'Softmax'"):
        Net("typo").SoftMax("x")
    assert not hasattr(Net("typo"), "Nothing")


@pytest.mark.parametrize(("typo", "meant"), [("Prnt", "Print"), ("Checkpont", "Checkpoint"), ("Whle", "While")])
def test_the_hint_knows_operators_that_are_no_functions(typo, meant):
    with pytest.raises(AttributeError, match=f"did you mean '{meant}'"):
        getattr(Net("typo"), typo)


@pytest.mark.parametrize(
    ("op_type", "typo", "meant"),
    [
        ("Conv", "padding", "pad"),
        ("MaxPool", "kernel_size", "kernel"),
        ("SpatialBN", "eps", "epsilon"),
        ("Print", "to_fle", "to_file"),
    ],
)
@pytest.mark.usefixtures("script")
def test_the_warning_names_the_argument_that_was_meant(op_type, typo, meant):
    with pytest.warns(UserWarning, match=f"did you mean '{meant}'"):
        getattr(Net("typo"), op_type)("x", [], **{typo: 1})


@pytest.mark.usefixtures("script")
def test_a_mistyped_argument_warns_where_it_was_written():
    with pytest.warns(UserWarning, match="'kernal' .did you mean 'kernel'") as caught:
        Net("typo").Conv(["x", "w"], kernal=3)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        Net("stray").FC(["x", "w", "b"], order="NCHW", use_cudnn=True, cudnn_exhaustive_search=False)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (True, 1),
        (np.float32(0.5), 0.5),
        ("é", "é".encode()),
        (range(2), (0, 1)),
        ([1, 2.5], (1.0, 2.5)),
        (np.array([[True, False]]), (1, 0)),
        (np.array(["a"]), (b"a",)),
        ([], ()),
    ],
)
def test_arguments(value, stored):
    assert argument_value(MakeArgument("k", value)) == stored


@pytest.mark.parametrize("value", [None, [1, "a"], [[1]], object()])
def test_values_that_are_no_argument(value):
    with pytest.raises(ValueError, match="'k'"):
        MakeArgument("k", value)


def test_edits_of_the_netdef_are_seen():
    net = Net("edited")
    assert not net.BlobIsDefined("y")
    net.Proto().op.append(CreateOperator("Relu", "x", "y"))
    assert net.BlobIsDefined("y")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_net_can_be_copied(duplicate):
    net = Net("copied")
    net.Relu("x", "y")
    other = duplicate(net)
    other.Relu("y", "z")
    assert (len(net.Proto().op), len(other.Proto().op)) == (1, 2)


def test_clone_renames_inside_subnets():
    net, branch = Net("outer"), Net("branch")
    branch.Relu("x", "y")
    net.If(["c", "x"], "y", then_net=branch.Proto())
    clone = net.Clone("clone", {"x": "y", "y": "x"})
    assert blobs_of(clone) == [(["c", "y"], ["x"])]
    assert clone.Proto().op[0].arg[0].n.op[0].input == ["y"]
    assert blobs_of(net) == [(["c", "x"], ["y"])]


def test_clone_partial_keeps_only_the_path():
    net = Net("whole")
    net.Relu("x", "h").Add("w", "y").Tanh([], "z")
    part, outputs = net.ClonePartial("p", {"h": "in"}, ["y"])
    assert (blobs_of(part), outputs, part.external_inputs) == ([(["in", "w"], ["p/y"])], ["p/y"], ["in", "w"])
    with pytest.raises(BuildError, match="no blob 'yy'"):
        net.ClonePartial("p", [], ["yy"])
    with pytest.raises(BuildError, match="do not cut"):
        net.ClonePartial("p", ["y"], [net.Add(["h", "z"])])


def test_append_net_joins_inputs():
    first, second = Net("first"), Net("second")
    first.Relu("x", "h")
    second.AddExternalOutput(second.Add(["h", "w"], "y"))
    first.AppendNet(second)
    assert (first.external_inputs, first.external_outputs) == (["x", "w"], ["y"])


def test_records_follow_a_bound_clone():
    net = Net("recorded")
    record = net.set_input_record(schema.Struct(("a", schema.Scalar())))
    net.set_output_record(schema.Struct(("y", schema.Scalar(blob=net.Add([record.a(), "w"], "y")))))
    clone, _ = clone_and_bind_net(net, "c", "p/", inputs=schema.Struct(("a", schema.Scalar(blob=BlobReference("in")))))
    assert blobs_of(clone) == [(["in", "w"], ["p/y"])]
    assert (clone.input_record().a(), clone.output_record().y()) == ("in", "p/y")


def test_functional_returns_every_output():
    x = np.float32([[1, -2]])
    joined, split = Functional.Concat(x, x, axis=0)
    assert (joined.shape, split.tolist()) == ((2, 2), [1, 1])
    assert Functional.Split(x, axis=1, num_output=2)["output_1"] == -2
    draws = [Functional.GaussianFill(shape=[4]).output_0 for _ in range(2)]
    assert not np.array_equal(*draws)
    with pytest.raises(ValueError, match="num_output"):
        Functional.Split(x)


def test_print_and_summarize(capsys, tmp_path):
    net = Net("logs")
    net.Print("x", [], limit=3, every_n=2)
    net.Print("x", [], to_file=1)
    net.Summarize("x", "summary", to_file=1)
    token = root_folder.set(str(tmp_path))
    results = [c2jax.run(net, {"x": np.float32([[1.5, 2], [3, 0]])}) for _ in range(2)]
    root_folder.reset(token)
    assert capsys.readouterr().err == "Tensor x of type float32[2,2]: 1.5,2,3\n"
    assert (tmp_path / "x.log").read_text() == "Tensor x of type float32[2,2]: 1.5,2,3,0\n" * 2
    assert (tmp_path / "x.summary").read_text() == "0 3 1.625 1.25\n" * 2
    np.testing.assert_allclose(results[0].fetch("summary"), [0, 3, 1.625, 1.25])


def test_a_blob_pickles_with_a_net_that_refers_back_to_it():
    net = Net("pickled")
    net.add_attribute("roles", {(y := net.Relu("x", "y")): "output"})
    twin = pickle.loads(pickle.dumps(y))
    assert twin == "y" and twin.Net().get_attributes("roles") == [{"y": "output"}]
