"""Train the demo's digit classifier with real Caffe2 (torch 1.10, Python 3.8), and write c2jax/demo's data.

    python scripts/train_demo.py DIGITS_CSV

DIGITS_CSV is scikit-learn's copy of the UCI digits: sklearn/datasets/data/digits.csv.gz.
"""

import argparse
from pathlib import Path

import numpy as np
from caffe2.python import brew, model_helper, optimizer, workspace
from caffe2.python.predictor import mobile_exporter

DEMO = Path(__file__).resolve().parent.parent / "c2jax" / "demo"
UNSEEN, BATCH, STEPS = 400, 64, 2000


def add_layers(model):
    x = model.net.Scale("data", "scaled", scale=1 / 16)
    for index, (before, after) in enumerate([(1, 16), (16, 32)], start=1):
        x = brew.conv(model, x, f"conv{index}", before, after, kernel=3, pad=1)
        x = brew.max_pool(model, brew.relu(model, x, x), f"pool{index}", kernel=2, stride=2)
    return brew.softmax(model, brew.fc(model, x, "logits", 32 * 2 * 2, 10), "prob")


def train(images, labels):
    model = model_helper.ModelHelper("train")
    loss = model.net.AveragedLoss(model.net.LabelCrossEntropy([add_layers(model), "label"], "entropy"), "loss")
    model.AddGradientOperators([loss])
    optimizer.add_weight_decay(model, 1e-3)
    optimizer.build_sgd(model, 0.05, policy="step", stepsize=STEPS // 4, gamma=0.5, momentum=0.9)
    model.param_init_net.Proto().device_option.random_seed = 1
    workspace.RunNetOnce(model.param_init_net)
    for rows in np.random.RandomState(0).randint(len(images), size=(STEPS, BATCH)):
        workspace.FeedBlob("data", images[rows].astype(np.float32))
        workspace.FeedBlob("label", labels[rows].astype(np.int32))
        workspace.RunNetOnce(model.net)


def export():
    model = model_helper.ModelHelper("digits", init_params=False)
    model.net.AddExternalOutput(add_layers(model))
    init_net, predict_net = mobile_exporter.Export(workspace, model.net, model.params)
    (DEMO / "init_net.pb").write_bytes(init_net.SerializeToString())
    (DEMO / "predict_net.pb").write_bytes(predict_net.SerializeToString())
    return workspace.Predictor(init_net.SerializeToString(), predict_net.SerializeToString())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("digits_csv")
    table = np.loadtxt(parser.parse_args().digits_csv, delimiter=",").astype(np.uint8)
    images, labels = table[:, :-1].reshape(-1, 1, 8, 8), table[:, -1]
    train(images[:-UNSEEN], labels[:-UNSEEN])
    (prob,) = export().run({"data": images[-UNSEEN:].astype(np.float32)})
    np.savez_compressed(
        DEMO / "digits.npz",
        train_images=images[:-UNSEEN],
        train_labels=labels[:-UNSEEN],
        test_images=images[-UNSEEN:],
        test_labels=labels[-UNSEEN:],
        caffe2_prob=prob,
    )
    print(f"Accuracy on {UNSEEN} unseen digits: {np.mean(prob.argmax(1) == labels[-UNSEEN:]):.1%}")


if __name__ == "__main__":
    main()
