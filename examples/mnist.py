"""Train a small LeNet on handwritten digits, checkpoint it, export it, and predict with the export.

This is a plain Caffe2 script, which runs on Caffe2 and on c2jax alike:

    c2jax exec examples/mnist.py [FOLDER]

It writes its databases, checkpoints and models to FOLDER, or else to a temporary folder. The digits are the
8x8 images that ship with c2jax; c2jax/demo/CREDITS.txt has their source.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, optimizer, workspace
from caffe2.python.predictor import mobile_exporter, predictor_exporter

DIGITS = Path(__file__).resolve().parents[1] / "c2jax" / "demo" / "digits.npz"
STEPS, BATCH, WHITE = 200, 64, 16.0


def write_db(path, images, labels):
    db = workspace.C.create_db("minidb", str(path), workspace.C.Mode.new)
    transaction = db.new_transaction()
    for index, image in enumerate(images):
        example = caffe2_pb2.TensorProtos()
        example.protos.add(dims=image.shape, data_type=caffe2_pb2.TensorProto.BYTE, byte_data=image.tobytes())
        example.protos.add(data_type=caffe2_pb2.TensorProto.INT32, int32_data=[int(labels[index])])
        transaction.put(f"{index:08}", example.SerializeToString())
    del transaction  # which commits it
    db.close()


def add_input(model, db, batch_size):
    pixels, label = brew.db_input(model, ["pixels", "label"], batch_size=batch_size, db=str(db), db_type="minidb")
    data = model.Cast(pixels, "data", to=core.DataType.FLOAT)
    data = model.Scale(data, data, scale=1 / WHITE)
    return model.StopGradient(data, data), label


def add_lenet(model, data, is_test):
    x = brew.conv(model, data, "conv1", dim_in=1, dim_out=16, kernel=3, pad=1)
    x = brew.spatial_bn(model, x, "bn1", dim_in=16, is_test=is_test)
    x = brew.max_pool(model, brew.relu(model, x, x), "pool1", kernel=2, stride=2)
    x = brew.conv(model, x, "conv2", dim_in=16, dim_out=32, kernel=3)
    x = brew.fc(model, brew.relu(model, x, x), "fc3", dim_in=32 * 2 * 2, dim_out=64)
    x = brew.relu(model, x, x)
    if not is_test:
        x = brew.dropout(model, x, "drop3", ratio=0.2, is_test=False)
    return brew.softmax(model, brew.fc(model, x, "scores", dim_in=64, dim_out=10), "softmax")


def train(folder):
    model = model_helper.ModelHelper("mnist_train", arg_scope={"order": "NCHW"})
    data, label = add_input(model, folder / "train.minidb", BATCH)
    softmax = add_lenet(model, data, is_test=False)
    loss = model.AveragedLoss(model.LabelCrossEntropy([softmax, label], "xent"), "loss")
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, base_learning_rate=0.05, momentum=0.9, policy="step", stepsize=1, gamma=0.99)
    saved = ["optimizer_iteration", *model.GetAllParams()]
    model.Checkpoint(saved, [], db=str(folder / "checkpoint_%05d.minidb"), db_type="minidb", every=100, absolute_path=1)

    for net in (model.param_init_net, model.net):
        net.Proto().device_option.random_seed = 1  # so that every run prints the same
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, overwrite=True)
    for step in range(1, STEPS + 1):
        workspace.RunNet(model.net)
        if step % 50 == 0:
            print(f"step {step}: loss {workspace.FetchBlob('loss'):.3f}")
    return model.GetAllParams()


def test(folder, count):
    model = model_helper.ModelHelper("mnist_test", init_params=False)
    data, label = add_input(model, folder / "test.minidb", count)
    brew.accuracy(model, [add_lenet(model, data, is_test=True), label], "accuracy")
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)
    print(f"test accuracy: {workspace.FetchBlob('accuracy'):.3f}")


def export(folder, params):
    model = model_helper.ModelHelper("mnist_deploy", init_params=False)
    add_lenet(model, "data", is_test=True)
    meta = predictor_exporter.PredictorExportMeta(model.net.Proto(), params, inputs=["data"], outputs=["softmax"])
    predictor_exporter.save_to_db("minidb", str(folder / "mnist_model.minidb"), meta)
    init_net, predict_net = mobile_exporter.Export(workspace, model.net, params)
    (folder / "init_net.pb").write_bytes(init_net.SerializeToString())
    (folder / "predict_net.pb").write_bytes(predict_net.SerializeToString())


def predict(folder, images, labels):
    workspace.ResetWorkspace()
    net = predictor_exporter.prepare_prediction_net(str(folder / "mnist_model.minidb"), "minidb")
    workspace.FeedBlob("data", (images / WHITE).astype(np.float32))
    workspace.RunNetOnce(net)
    guesses = workspace.FetchBlob("softmax").argmax(axis=1)
    print(f"exported model accuracy: {np.mean(guesses == labels):.3f}")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    digits = np.load(DIGITS)
    for part in ("train", "test"):
        write_db(folder / f"{part}.minidb", digits[f"{part}_images"], digits[f"{part}_labels"])
    params = train(folder)
    test(folder, len(digits["test_labels"]))
    export(folder, params)
    predict(folder, digits["test_images"], digits["test_labels"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train, export and run a digit classifier.")
    parser.add_argument("folder", nargs="?", help="where to keep the files that it writes")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(parser.parse_args().folder or scratch))
