"""`c2jax demo`."""

import statistics
import timeit

import numpy as np
from typer import Exit

from c2jax import demo
from c2jax.autodiff.check import check_gradients
from c2jax.cli.terminal import progress, say
from c2jax.model import Model

_STEPS, _REPORTS = 300, 6


def command() -> None:
    """Run, fine-tune and check a digit classifier that Caffe2 trained.

    All that it needs comes with the package.
    """
    model, digits = demo.load_classifier(), demo.load_digits()
    _run(model, digits)
    _check(_fine_tune(model, digits), digits)
    say("\nDigits: E. Alpaydin and C. Kaynak, UCI Machine Learning Repository, CC BY 4.0.", "dim")


def _run(model: Model, digits: dict[str, np.ndarray]) -> None:
    images, count = digits["test_images"], sum(x.size for x in model.params.values())
    say("1. Run a model that Caffe2 trained and saved", "bold")
    say(f"init_net.pb and predict_net.pb hold {len(model.net.op)} operators and {count:,} parameters.")
    with progress("Compiling"):
        prob = np.asarray(model(images))
    seconds = statistics.median(timeit.repeat(lambda: np.asarray(model(images)), number=1, repeat=30))
    say(f"Accuracy on {len(images)} unseen digits: {_accuracy(model, images, digits['test_labels']):.1%}")
    say(f"Largest difference from Caffe2's probabilities: {np.abs(prob - digits['caffe2_prob']).max():.1e}")
    say(f"Time per batch of {len(images)}: {seconds * 1e3:.2f} ms")


def _fine_tune(model: Model, digits: dict[str, np.ndarray]) -> Model:
    say("\n2. Fine-tune it on slanted digits, with jax.grad", "bold")
    steps = demo.fine_tune(model, demo.slanted(digits["train_images"]), digits["train_labels"], _STEPS)
    losses, every = [], _STEPS // _REPORTS
    with progress("Fine-tuning") as update:
        for done, (loss, params) in enumerate(steps, start=1):
            losses.append(loss)
            update(done, _STEPS, f"(loss {loss:.3f})")
            tuned = params
    for start in range(0, _STEPS, every):
        say(f"Steps {start + 1:3} to {start + every:3}: mean loss {np.mean(losses[start : start + every]):.3f}")
    images, labels, better = demo.slanted(digits["test_images"]), digits["test_labels"], model.with_params(tuned)
    before, after = (_accuracy(each, images, labels) for each in (model, better))
    say(f"Accuracy on {len(images)} unseen slanted digits: {before:.1%} before, {after:.1%} after")
    return better


def _check(model: Model, digits: dict[str, np.ndarray]) -> None:
    say("\n3. Check its gradients against finite differences", "bold")
    batch = {"data": digits["test_images"][:16], "label": digits["test_labels"][:16]}
    with progress("Checking gradients") as update:
        report = check_gradients(demo.with_loss(model), model.params | batch, ["loss"], model.params, progress=update)
    say(str(report))
    if not report.ok:
        raise Exit(1)


def _accuracy(model: Model, images: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(np.argmax(np.asarray(model(images)), axis=1) == labels))
