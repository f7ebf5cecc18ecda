"""The limit on a loop's trips, which the loops inside it share.

The count passes into and out of subnets as a blob that no net can name, so it reaches through compiled branches and
through loops that Python runs alike.
"""

from collections.abc import Callable

import numpy as np
from jax import lax

from c2jax import limits
from c2jax.ops.assertions import only_if
from c2jax.ops.checks import require
from c2jax.values import Value

TRIPS = "\0trips"
NO_TRIPS = np.zeros((), np.uint32)

_COUNTABLE = 2**31 - 1  # trips are counted in 32 bits, so a higher limit is none


def within_limit(trips: Value) -> Value:
    return True if (most := limits.TRIPS.most) >= _COUNTABLE else trips <= int(most)


def require_trips(trips: Value) -> None:
    if (holds := within_limit(trips)) is not True:
        require(holds, f"it makes {limits.TRIPS.exceeded()}")


def bounded_while(
    goes_on: Callable[[Value], Value], trip: Callable[[Value], Value], state: Value, trips: Callable[[Value], Value]
) -> Value:
    """`lax.while_loop` within the limit. `trips` finds the count in a state."""

    def condition(state: Value) -> Value:
        return goes_on(state) & within_limit(trips(state))

    def body(state: Value) -> Value:
        with only_if(condition(state)):
            return trip(state)

    state = lax.while_loop(condition, body, state)
    require_trips(trips(state))
    return state
