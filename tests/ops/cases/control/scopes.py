import numpy as np

from c2jax.ops.control.scopes import Scope
from tests.ops.cases import case

CASES = [
    case("CreateScope", want=lambda: Scope(np.array([False]))),
    case("HasScope", lambda _: Scope(np.array([True])), want=lambda _: np.array([True])),
]
