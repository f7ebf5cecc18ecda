"""The plan of a run: a walk over the program that the run would use, with types in place of values."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import jax

from c2jax.backends.cpu.choose import choose_kernels, library_for
from c2jax.backends.cpu.fusion import FUSED, parts_of
from c2jax.backends.sharded.replicas import is_pinned
from c2jax.display.plan import Plan, Stage, Step, Typed
from c2jax.errors import NeedsValuesError
from c2jax.ir.analysis import known_while_tracing
from c2jax.ir.graph import STREAM, Node, Var
from c2jax.ir.shapes import abstract, infer
from c2jax.ir.table import wrapped
from c2jax.kernels.target import TARGET, platform, targeting
from c2jax.ops.pullback import PULLBACK
from c2jax.passes.padding import why_not_padded
from c2jax.passes.pipeline import specialize
from c2jax.passes.residuals import LINEARIZE
from c2jax.proto import NetDef
from c2jax.runtime.blobs import tape
from c2jax.runtime.nets import Wishes, prepare_span
from c2jax.runtime.prepare import prepare_subgraph
from c2jax.runtime.program import CompiledStage, Program
from c2jax.runtime.spans import Span, steps_of
from c2jax.runtime.tracing import inner_types, kernel_of
from c2jax.values import Value, describe
from c2jax.workspace import State, new_stream

Env = dict[Var, Value]  # as in shape inference: a value, a `ShapeDtypeStruct`, or None


def explain_net(net: NetDef, state: State, keep: Collection[str] | None, donate: bool) -> Plan:
    """What `run_steps` would do."""
    steps, index, plan = steps_of(net), 0, Plan(net.name, _target(), (), {})
    for step in steps:
        if isinstance(step, Span):
            program, given = prepare_span(
                step, state, Wishes(keep if len(steps) == 1 else None, donate and step is steps[-1], rounds=True)
            )
            part, results = explain(program, given)
            plan = replace(
                part, stages=plan.stages + part.stages, notes=dict(Counter(plan.notes) + Counter(part.notes))
            )
            if step.graph and step.taped:
                taped = tape.Tape(step.graph.nodes, given | results, step.operators, step.size)
                state = state._replace(tapes=state.tapes | {step.digest: taped})
            blobs, index = state.blobs | {var.name: x for var, x in results.items()}, index + len(step.indices)
        else:
            op, anything = net.op[index], dict.fromkeys(name for later in net.op[index:] for name in later.input)
            blobs = anything | state.blobs | dict.fromkeys(op.output)  # Load need not name what it writes
            ends = [tuple(_typed(Var(name), blobs[name]) for name in names) for names in (op.input, op.output)]
            alone = Step(index, op.type, ends[0], ends[1], "host", {})
            stage = Stage("workspace", f"{op.type} takes the whole workspace", (), (alone,))
            plan, index = replace(plan, stages=(*plan.stages, stage)), index + 1
        state = state._replace(blobs=blobs)
    return plan


def explain(program: Program, given: Mapping[Var, Value]) -> tuple[Plan, Env]:
    """What `program(given)` would do, and the types of its results."""
    graph, notes = program.graph, list(program.graph.notes)
    static = known_while_tracing([node for node in graph.nodes if not node.host])[1]
    unfed = {var: new_stream(0) if var.version == STREAM else None for var in graph.inputs}
    env = abstract({**unfed, **graph.constants, **given}, keep=static)
    with targeting(program.target_for(given)):
        stages = tuple(_stages(program, env, notes))
        return Plan(graph.name, _target(), stages, dict(Counter(notes))), {var: env[var] for var in graph.outputs}


def _stages(program: Program, env: Env, notes: list[str], why: str = "") -> Iterator[Stage]:
    for part, stage in zip(program.parts, program.stages, strict=True):
        first = part.nodes[0]
        why = first.cut or (why if part is program.parts[0] else "")
        if isinstance(stage, CompiledStage) and (finer := stage.recut(env)):
            yield from _stages(finer, env, notes, why)
            continue
        types, errors = infer(part.nodes, {var: env[var] for var in (*part.inputs, *part.constants)})
        untraceable = next((node for node in errors if isinstance(errors[node], NeedsValuesError)), None)
        if isinstance(stage, CompiledStage) and untraceable:
            yield from _stages(stage.without([untraceable], str(errors[untraceable])), env, notes, why)
            continue
        env |= {var: types.get(var) for node in part.nodes for var in node.outputs}
        notes += [f"it would fail: {error}" for node, error in errors.items() if node is not untraceable]
        if isinstance(stage, CompiledStage):
            yield _compiled(stage, env, notes, why)
        else:
            reason = "only returns its arguments" if first.traits.literal else "runs on the host"
            yield Stage("host", first.on_host or f"{first.site.type} {reason}", (), (_step(first, env, host=True),))


def _compiled(stage: CompiledStage, env: Env, notes: list[str], why: str) -> Stage:
    segment, padder, target = stage.segment, stage.segment.padder, TARGET.get()
    given = {var: env[var] for var in (*stage.graph.inputs, *stage.graph.constants)}
    details = [f"donates {', '.join(map(str, segment.donated))}"] if segment.donated else []
    notes += segment.notes
    if stage.replicated and not is_pinned(target):
        if reason := stage.replicated.why_not({var: env[var] for var in stage.graph.inputs}):
            notes.append(f"replicas run on one device: {reason}")
        else:
            details = [f"its {stage.replicated.mesh.size} replicas merge into one program, with a device for each"]
            return Stage("compiled", why, tuple(details), tuple(_step(node, env) for node in stage.graph.nodes))
    capacities = padder.preview(env)
    padded = given | {var: _with_rows(rows, env[var]) for var, rows in capacities.items()}
    padded |= {axis.count: jax.ShapeDtypeStruct((), "int32") for axis in padder.axes}
    if capacities and (reason := why_not_padded(segment.graph, padder.axes, padded)):
        notes.append(f"lists are not padded: {reason}")
        capacities = {}
    else:
        for fed in filter(None, padder.fed):
            when = f"to {capacities[fed[0]]} rows" if capacities else "once the number of rows varies"
            details.append(f"pads {', '.join(map(str, fed))} {when}")
    given, target = padded if capacities else given, target._replace(platform=platform())
    graph = specialize(segment.graph, segment.donated, padder.axes if capacities else ())
    graph = choose_kernels(graph, library_for(target))
    notes += graph.notes
    with targeting(target):
        types = infer([part for node in graph.nodes for part in parts_of(node)], given).of
        return Stage("compiled", why, tuple(details), tuple(step for n in graph.nodes for step in _steps(n, types)))


def _steps(node: Node, types: Env) -> list[Step]:
    """Fused nodes keep a step each."""
    kernel = _step(node, types).kernel if node.op is FUSED else ""
    return [_step(part, types, kernel=kernel) for part in parts_of(node)]


def _step(node: Node, types: Env, host: bool = False, kernel: str = "") -> Step:
    types = {var: types.get(var) for var in (*node.inputs, *node.outputs)}
    forward = node
    while "of" in forward.arguments and forward.op is not PULLBACK:
        forward = wrapped(wrapped(forward) if forward.op is LINEARIZE else forward)
    subgraphs: dict[str, tuple[Step, ...] | Plan] = {}
    if forward.subgraphs and host:
        outer = {var.name: types[var] for var in node.inputs if forward.traits.block}
        names = forward.arguments.get("bindings", {})
        for name, graph in forward.subgraphs.items():
            given = {var: outer.get(names.get(var.name, var.name)) for var in graph.inputs if not var.version}
            subgraphs[name] = explain(prepare_subgraph(graph, given), given)[0]
    elif forward.subgraphs:
        for name, inner in inner_types(replace(forward, inputs=node.inputs[: len(forward.inputs)]), types).items():
            subgraphs[name] = tuple(_step(each, inner) for each in forward.subgraphs[name].nodes)
    inputs, outputs = (tuple(_typed(var, types[var]) for var in each) for each in (node.inputs, node.outputs))
    kernel = "host" if host else kernel or kernel_of(node, types)
    return Step(node.site.index, _name(node), inputs, outputs, kernel, subgraphs)


def _name(node: Node) -> str:
    return f"{node.op.name}[{_name(wrapped(node))}]" if "of" in node.arguments else node.op.name


def _typed(var: Var, value: Value) -> Typed:
    return Typed(str(var), "?" if value is None else describe(value))


def _with_rows(rows: int, value: Value) -> Value:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), value)


def _target() -> str:
    target = TARGET.get()
    return f"{f'a mesh of {target.mesh.size} ' if target.mesh else ''}{platform()}, {target.precision}"
