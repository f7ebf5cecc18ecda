"""From scores at each step to the best sequence of labels. For CTC, label 0 is the blank."""

import heapq
from collections import defaultdict

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.ops.checks import require, require_in_range, require_positive, require_same_dtype
from c2jax.ops.registry import operator
from c2jax.ops.sizes import OBJECT_BYTES, require_room
from c2jax.ops.tensors import Concrete, Float, Int

__all__ = ["ctc_beam_search_decoder", "ctc_greedy_decoder", "swap_best_path", "viterbi_path"]

Labels = tuple[int, ...]


def _sequences(scores: Array, lengths: Array | None) -> list[np.ndarray]:
    require(scores.ndim == 3 and scores.shape[2], "its scores must have the shape [time, batch, labels]")
    steps, batch = scores.shape[:2]
    require_room(batch, itemsize=OBJECT_BYTES)
    sizes = np.full(batch, steps) if lengths is None else np.ravel(lengths)
    require(len(sizes) == batch, "it needs {} lengths, one for each sequence", batch)
    require(((sizes >= 0) & (sizes <= steps)).all(), "its lengths must be from 0 to {}, the number of steps", steps)
    return [np.asarray(scores)[:size, i] for i, size in enumerate(sizes)]


def _joined(decoded: list[Labels]) -> tuple[Concrete, Concrete]:
    return np.array(list(map(len, decoded)), np.int32), np.array([c for labels in decoded for c in labels], np.int32)


@operator("CTCGreedyDecoder", host=True, differentiable=False)
def ctc_greedy_decoder(
    scores: Float, lengths: Int | None = None, *, merge_repeated: bool = True
) -> tuple[Concrete, Concrete]:
    """The best label at each step, less blanks and repeats: each result's length, and all their labels."""
    paths = [sequence.argmax(1) for sequence in _sequences(scores, lengths)]
    paths = [path[np.diff(path, prepend=0) != 0] if merge_repeated else path for path in paths]
    return _joined([tuple(path[path != 0]) for path in paths])


def _best(chances: dict[Labels, list[float]], count: int) -> list[Labels]:
    return heapq.nsmallest(count, chances, key=lambda prefix: (-sum(chances[prefix]), prefix))


def _prefix_search(sequence: np.ndarray, width: int, threshold: float) -> dict[Labels, list[float]]:
    """For each prefix after the last step, the probabilities of its paths that end in a blank and in a label."""
    chances: dict[Labels, list[float]] = {(): [1.0, 0.0]} if len(sequence) else {}
    for step in sequence.tolist():
        beam, after = dict.fromkeys(_best(chances, width)), defaultdict[Labels, list[float]](lambda: [0.0, 0.0])
        labels = [label for label, p in enumerate(step) if p > threshold] or range(len(step))
        for prefix in beam:
            blank, other = chances[prefix]
            for label in labels:
                if label == 0:
                    after[prefix][0] += step[0] * (blank + other)
                    continue
                longer, repeats = (*prefix, label), prefix[-1:] == (label,)
                after[longer][1] += step[label] * (blank if repeats else blank + other)
                if repeats:
                    after[prefix][1] += step[label] * other
                if longer in chances and longer not in beam:  # it fell out of the beam only one step ago
                    after[longer][0] += step[0] * sum(chances[longer])
                    after[longer][1] += step[label] * chances[longer][1]
        chances = after
    return chances


@operator("CTCBeamSearchDecoder", host=True, differentiable=False)
def ctc_beam_search_decoder(
    probabilities: Float,
    lengths: Int | None = None,
    *,
    beam_width: int = 10,
    num_candidates: int = 1,
    prune_threshold: float = 0.001,
) -> tuple[Concrete, Concrete, Concrete]:
    """Prefix beam search: the length of each sequence's best candidates, all their labels, and their chances."""
    require_positive(beam_width=beam_width, num_candidates=num_candidates)
    sequences = _sequences(probabilities, lengths)
    steps, _, labels = probabilities.shape
    require_room(len(sequences), num_candidates, itemsize=16)
    require_room(min(beam_width, labels ** min(steps, 64)), labels, itemsize=OBJECT_BYTES)  # one step's prefixes
    found: list[tuple[Labels, float]] = []
    for sequence in sequences:
        chances = _prefix_search(sequence, beam_width, float(np.float32(prune_threshold)))
        best = [(prefix, sum(chances[prefix])) for prefix in _best(chances, num_candidates)]
        found += best + [((), 0.0)] * (num_candidates - len(best))
    return *_joined([prefix for prefix, _ in found]), np.array([chance for _, chance in found], np.float32)


@operator("ViterbiPath", differentiable=False)
def viterbi_path(scores: Float, transitions: Float) -> Array:
    """The labels that maximize the sum of `scores[t, label]` and `transitions[label, next label]`."""
    require_same_dtype(scores, transitions)
    require(scores.ndim == 2 and scores.size, "its scores must have the shape [time, labels], and not be empty")
    require(transitions.shape == scores.shape[1:] * 2, "its transitions must be {0} by {0}", scores.shape[1])

    def extend(best: Array, step: Array) -> tuple[Array, Array]:
        moves = best[:, None] + transitions
        return moves.max(0) + step, lax.argmax(moves, 0, np.int32)

    best, origins = lax.scan(extend, scores[0], scores[1:])
    first, rest = lax.scan(
        lambda label, back: (back[label], label), lax.argmax(best, 0, np.int32), origins, reverse=True
    )
    return jnp.concatenate([first[None], rest])


@operator("SwapBestPath")
def swap_best_path(scores: Float, path: Int) -> Array:
    """Each row with its largest score and the score of the path's label swapped."""
    require(scores.ndim == 2 and path.shape == scores.shape[:1], "its path needs one label for each row of scores")
    require_in_range(path, scores.shape[1], "label")
    label, best = jnp.arange(scores.shape[1], dtype=path.dtype)[None], lax.argmax(scores, 1, path.dtype)[:, None]
    source = jnp.where(label == best, path[:, None], jnp.where(label == path[:, None], best, label))
    return jnp.take_along_axis(scores, source, axis=1)
