"""How a model shows in a notebook."""

from collections.abc import Mapping, Sequence

from jax import ShapeDtypeStruct

from c2jax.display import html, svg
from c2jax.proto import NetDef
from c2jax.values import Value


def model_html(
    net: NetDef,
    params: Mapping[str, Value],
    inputs: Sequence[str],
    outputs: Sequence[str],
    examples: Mapping[str, ShapeDtypeStruct],
) -> str:
    """`examples` has the types of those inputs that the model was last called with."""
    facts = {
        "Inputs": ", ".join(map(str, inputs)),
        "Outputs": ", ".join(map(str, outputs)),
        "Operators": svg.census(net.op),
    }
    if examples:
        facts["Shapes"] = "as in the latest call"
    return html.panel(
        f"Model {net.name!r}",
        html.table([], facts.items()),
        html.folded(f"Parameters: {html.amount(params)}", html.blob_table(params)),
        svg.graph_html(net, {**params, **examples}, params),
    )
