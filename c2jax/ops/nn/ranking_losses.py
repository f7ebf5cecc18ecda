"""Losses over all pairs of items within a session, at a cost of the items times the longest session."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid, softplus

from c2jax.kernels.segments import ids_from_lengths, take, total
from c2jax.ops.checks import require
from c2jax.ops.registry import operator
from c2jax.ops.sparse.run_lengths import checked_lengths, offsets
from c2jax.ops.tensors import Float, Int, Ints

__all__ = ["lambda_rank_ndcg", "pair_wise_loss"]

_TIED = 1.1920929e-07  # labels closer than float32's epsilon form no pair
_LEAST_RELEVANCE = 1e-6
_LEAST_IDEAL_GAIN = 1e-5


class _Sessions(NamedTuple):
    lengths: Array
    ids: Array  # each item's session
    starts: Array  # the first item of that session

    def sum(self, values: Array) -> Array:
        return total(values, self.ids, len(self.lengths))

    def discounts(self, scores: Array) -> Array:
        """1 / log2(2 + rank), where the highest score of a session, and the earlier of equals, has rank 0."""
        rank = jnp.argsort(jnp.lexsort((-scores, self.ids))) - self.starts
        return 1 / jnp.log2(2 + rank.astype(scores.dtype))


def _sessions(scores: Array, labels: Array, lengths: Array) -> _Sessions:
    items = scores.size
    require(scores.shape[:1] == (items,) and labels.size == items, "it needs one score and one label for each item")
    ids = ids_from_lengths(checked_lengths(lengths, items, what="items"), items)
    return _Sessions(lengths, ids, take(offsets(lengths), ids).astype(np.int32))


def _logistic_pairs(
    scores: Array, labels: Array, sessions: _Sessions, weigh: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """Each item's sums over the others of its session: of the weights, the weighted losses and their slopes.

    `weigh` maps the index of each item's partner to the weight of that pair.
    """
    own, size = jnp.arange(len(scores)) - sessions.starts, take(sessions.lengths, sessions.ids)

    def add(distance: Array, sums: Array) -> Array:
        other = sessions.starts + (own + distance) % size
        sign = jnp.sign(labels - take(labels, other))
        deficit = sign * (take(scores, other) - scores)
        terms = jnp.stack([jnp.ones_like(scores), softplus(deficit), -sign * sigmoid(deficit)])
        return sums + jnp.where(distance < size, weigh(other), 0)[None] * terms

    weights, losses, slopes = lax.fori_loop(1, size.max(initial=0), add, jnp.zeros((3, len(scores)), scores.dtype))
    return weights, losses, slopes


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_gradient(loss: Callable[..., Any], scores: Array, labels: Array, sessions: _Sessions) -> tuple[Array, Array]:
    """Call `loss` for each session's loss and each score's slope, and use those slopes as the derivative.

    JAX cannot differentiate `loss` itself in reverse, because it holds a loop of unknown length.
    """
    return loss(scores, labels, sessions)


@_with_gradient.defjvp
def _with_gradient_jvp(loss: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    losses, slopes = loss(*primals)
    return (losses, slopes), (primals[2].sum(slopes * tangents[0]), jnp.zeros_like(slopes))


def _mean_over_pairs(scores: Array, labels: Array, sessions: _Sessions) -> tuple[Array, Array]:
    def differ(other: Array) -> Array:
        return (jnp.abs(labels - take(labels, other)) >= _TIED).astype(scores.dtype)

    partners, losses, slopes = _logistic_pairs(scores, labels, sessions, differ)
    twice_the_pairs = jnp.maximum(sessions.sum(partners), 1)
    return sessions.sum(losses) / twice_the_pairs, 2 * slopes / take(twice_the_pairs, sessions.ids)


@operator("PairWiseLoss", constant=("labels",))
def pair_wise_loss(scores: Float, labels: Float, lengths: Int | None = None) -> Array:
    """Each session's mean logistic loss over its pairs of unequal labels. Without lengths, all is one session."""
    if not scores.size:
        return scores.ravel()
    sessions = _sessions(scores, labels, jnp.full(1, scores.size, np.int32) if lengths is None else lengths)
    return _with_gradient(_mean_over_pairs, scores.ravel(), labels.ravel().astype(scores.dtype), sessions)[0]


@operator("LambdaRankNdcg", constant=("relevance",))
def lambda_rank_ndcg(
    scores: Float,
    relevance: Float,
    lengths: Ints,
    *,
    use_ndcg_as_loss: bool = False,
    use_idcg_normalization: bool = True,
    use_exp_gain: bool = True,
) -> tuple[Array, Array]:
    """Each session's LambdaRank loss, and the lambdas, which also serve as the gradient of that loss."""

    def loss(scores: Array, relevance: Array, sessions: _Sessions) -> tuple[Array, Array]:
        gains = relevance if use_ndcg_as_loss and not use_exp_gain else jnp.exp2(relevance)
        discounts, ideal = sessions.discounts(scores), sessions.sum(gains * sessions.discounts(relevance))

        def swap_changes(other: Array) -> Array:
            return jnp.abs((gains - take(gains, other)) * (discounts - take(discounts, other)))

        _, losses, slopes = _logistic_pairs(scores, relevance, sessions, swap_changes)
        losses = ideal - sessions.sum(gains * discounts) if use_ndcg_as_loss else sessions.sum(losses)
        scale = 1 / jnp.maximum(ideal, _LEAST_IDEAL_GAIN) if use_idcg_normalization else jnp.ones_like(ideal)
        scale = jnp.where(sessions.sum(jnp.abs(relevance)) < _LEAST_RELEVANCE, 0, scale)
        return losses * scale, slopes * take(scale, sessions.ids)

    sessions = _sessions(scores, relevance, lengths)
    losses, lambdas = _with_gradient(loss, scores.ravel(), relevance.ravel().astype(scores.dtype), sessions)
    return losses, lambdas.reshape(scores.shape)
