"""Generates the ONNX graphs from the torch code: `python -m arm_hf.model.export`, which needs the package `onnx`.

The graphs hold no weights and no sizes. So the traced code reads every size from a tensor's `shape`, never from the
config or with `len`, and branches on none. `torch.export` would tie the graphs to the sizes that it sees, so this uses
the tracer. `OnnxEngine` gives each graph the arguments of the method of the same name.
"""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from arm_hf.model.configuration_arm import ArmConfig
from arm_hf.model.modeling_arm import ArmModel
from arm_hf.model.network import Contexts
from arm_hf.model.packed import Packed
from arm_runtime.onnx_graph import GRAPHS, GRU_SIZE
from arm_runtime.text.layout import chunks

_OPSET = 18


@dataclass
class _Traced(Packed):
    """The reductions over each text, without the scatters that onnxruntime does one element at a time."""

    given: Any = None  # what the engine has computed from the tokens

    def dilution(self) -> Tensor:
        return self.given["dilution"]

    def identities(self, replies: Any, whole_words: bool) -> list[Tensor]:
        return [self.given["identity"], replies.given["identity"]]

    def _members(self) -> Tensor:
        return (torch.arange(self.lengths.shape[0]).int()[:, None] == self.owner.int()).float()

    def sum(self, values: Tensor) -> Tensor:
        return self._members() @ values

    def weighted_sum(self, values: Tensor, weights: Tensor) -> Tensor:
        return (self._members() * weights) @ values

    def sum_last(self, values: Tensor) -> Tensor:
        if self.given["few"]:
            return values @ self._members().t()
        running = values.double().cumsum(2).index_select(2, self.lengths.cumsum(0) - 1)
        return (running - nn.functional.pad(running, (1, -1))).float()

    def maxima(self, values: Tensor) -> Tensor:
        for rows in self.given["chunks"]:
            values = _Gather.apply(values, rows).amax(1)
        return values

    def running_mean(self, gates: Tensor, values: Tensor) -> Tensor:
        first = (self.owner != nn.functional.pad(self.owner, (1, -1), value=-1)).float()[:, None]
        update, new = gates - first * 1e4, values - first * gates.sigmoid() * values
        return _Mean.apply(torch.cat([update, new], 1)[:, None], *self.given["mean"]).flatten(1)


class _Gather(torch.autograd.Function):
    """`values[:, rows]`, as one operator."""

    @staticmethod
    def forward(_: Any, values: Tensor, rows: Tensor) -> Tensor:
        return values[:, rows]

    @staticmethod
    def symbolic(graph: Any, values: Any, rows: Any) -> Any:
        return graph.op("Gather", values, rows, axis_i=1)


class _Gru(torch.autograd.Function):
    """The last state. torch's own translation would fix the width."""

    @staticmethod
    def forward(_: Any, inputs: Tensor, *weights: Tensor) -> Tensor:
        return inputs[:1].clone()  # only the shape matters

    @staticmethod
    def symbolic(graph: Any, *arguments: Any) -> Any:
        state = graph.op("GRU", *arguments, hidden_size_i=GRU_SIZE, linear_before_reset_i=1, outputs=2)[1]
        return state.setType(arguments[0].type().with_sizes([None] * 3))


class _Mean(torch.autograd.Function):
    """Every state of a GRU without a tanh: one operator in the place of a hundred."""

    @staticmethod
    def forward(_: Any, inputs: Tensor, *weights: Tensor) -> Tensor:
        return inputs.chunk(2, 2)[0][:, None].clone()

    @staticmethod
    def symbolic(graph: Any, *arguments: Any) -> Any:
        linear = {"activations_s": ["Sigmoid", "Affine"], "activation_alpha_f": [1.0], "activation_beta_f": [0.0]}
        states = graph.op("GRU", *arguments, hidden_size_i=GRU_SIZE, outputs=2, **linear)[0]
        return states.setType(arguments[0].type().with_sizes([None] * 4))


class _IntegerProduct(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, left: Tensor, right: Tensor) -> Tensor:
        return left.int() @ right.int()

    @staticmethod
    def symbolic(graph: Any, left: Any, right: Any) -> Any:
        return graph.op("MatMulInteger", left, right)


class _Stages(ArmModel):
    def accumulate(self, matches: Tensor, windows: Tensor) -> Tensor:
        """For one window that holds every turn. ONNX has the update gate first, and torch the reset gate."""
        weights = [torch.cat([update, reset, new])[None] for reset, update, new in map(_thirds, self._gru_weights())]
        return self.classify(_Gru.apply(matches, *weights[:2], torch.cat(weights[2:], 1)))

    def _gru_weights(self) -> list[Tensor]:
        return list(self.accumulator._parameters.values())  # type: ignore[arg-type]

    def turns(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        return _outputs(self.matcher.prepare_turns(_represented(*arguments[:-1]), arguments[-1]))

    def scoped_turns(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        """The GRU's weights pass its input on as the update gate and the new state, and ignore the old state."""
        assert self.scope is not None
        turns, places = _represented(*arguments[:-1]), torch.arange(self.scope.read.weight.shape[0])
        update, new = (places[:, None] == places).float().chunk(2)
        passing = torch.cat([update, new * 0, new])[None]
        turns.given["mean"] = passing, passing.chunk(2, 2)[0] * 0
        return _outputs(self.prepare_turns(turns, arguments[-1]))

    def query(self, vectors: Tensor, roles: Tensor) -> Tensor:
        return self.queries(Contexts(roles, vectors, torch.arange(roles.shape[0])[None]))


def _thirds(weight: Tensor) -> Sequence[Tensor]:
    return weight.chunk(3)


def _represented(codes: Tensor, lengths: Tensor, owner: Tensor, dilution: Tensor, states: Tensor) -> _Traced:
    return _Traced(codes, lengths, owner, states, states, states, {"dilution": dilution})


def _prepared(arrays: Sequence[Tensor], few: bool) -> Packed:
    lengths, owner, tokens, texts, identity, states, weights, vectors = arrays
    given = {"chunks": (tokens, texts), "identity": identity, "few": few}
    return _Traced(owner, lengths, owner, states, weights, vectors, given)


def _outputs(texts: Packed) -> tuple[Tensor, ...]:
    return texts.states, texts.weights, texts.vectors


def _scan(query: Tensor, tiles: Tensor, steps: Tensor, sums: Tensor) -> Tensor:
    """The query has 7 bits, since AVX2 overflows with 8. `sums` takes its offset out again."""
    step = query.abs().amax(0) / 63 + 1e-12
    products = _IntegerProduct.apply(((query / step).round() + 64).to(torch.uint8)[None], tiles)
    return ((products.float() - sums * 64) * steps * step).reshape(-1)


def _stages(model: _Stages) -> Iterator[tuple[str, Callable[..., Any], Sequence[Tensor]]]:
    """Each graph's name, function and sample arguments."""
    texts, roles = Packed.of(torch.arange(7), torch.tensor([3, 4])), torch.tensor([0, 1])
    table, gate = model.encoder.table.weight, model.knowledge
    assert gate is not None
    folded, states = model.encoder.fold(table), model.encoder(texts)
    plain = texts.codes, texts.lengths, texts.owner, torch.ones(7), states
    layout = texts.lengths, texts.owner, *map(torch.as_tensor, chunks(texts.lengths.numpy())), texts.codes
    turns, replies = model.turns(*plain, roles), _outputs(model.prepare_replies(_represented(*plain)))
    sides = *layout, *turns, roles, *layout, *replies
    matches, query = torch.zeros(2, 2, model.config.match_size), model.query(turns[2], roles)
    yield "fold", model.encoder.fold, [table]
    yield "encode", model.encoder.look_up, [texts.codes, texts.owner, texts.codes, table, folded]
    yield "gate", gate.fuse, [states, gate.described(states)]
    yield "describe", lambda *given: model.describe_states(_represented(*given)), plain
    yield "turns", model.turns, [*plain, roles]
    yield "scoped_turns", model.scoped_turns, [*plain, roles]
    yield "replies", lambda *given: _outputs(model.prepare_replies(_represented(*given))), plain
    yield "match", lambda *given: model.match(_prepared(given[:8], True), given[8], _prepared(given[9:], False)), sides
    yield "matrix", model.matcher.matrix, [turns[0], replies[0]]
    yield "query", model.query, [turns[2], roles]
    yield "logits", lambda matches, *rest: model.logits(matches, matches, *rest)[0], [matches, query, replies[2]]
    yield "scan", _scan, [query[0], torch.zeros(2, query.shape[1], 3, dtype=torch.int8), *torch.zeros(2, 2, 1, 3)]


class _Call(nn.Module):
    """Makes the model's weights arguments of the function."""

    def __init__(self, function: Callable[..., Any], owners: list[tuple[nn.Module, str]]) -> None:
        super().__init__()
        self.call = lambda *arguments: function(*arguments)
        self.owners = owners

    def forward(self, *arguments: Tensor) -> Any:
        count = len(self.owners)
        for (module, name), weight in zip(self.owners, arguments[-count:], strict=True):
            module._parameters[name] = weight  # type: ignore[assignment]
        return self.call(*arguments[:-count])


def _trace(model: nn.Module, function: Callable[..., Any], arguments: Sequence[Tensor]) -> bytes:
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    owners = [(model.get_submodule(path), name) for path, _, name in (key.rpartition(".") for key in weights)]
    inputs = {f"argument{n}": argument.clone() for n, argument in enumerate(arguments)} | weights
    axes = {name: {axis: f"{name}/{axis}" for axis in range(value.ndim)} for name, value in inputs.items()}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Call(function, owners).eval(),
            tuple(inputs.values()),
            file := io.BytesIO(),  # type: ignore[arg-type]
            input_names=list(inputs),
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )
    traced = onnx.load_from_string(file.getvalue())
    graph = traced.graph
    kept = [value for value in graph.input if value.name not in weights]
    assert len(kept) == len(arguments), "a graph must read all of its arguments"
    for value in (*kept, *graph.output):
        for axis in value.type.tensor_type.shape.dim:
            axis.Clear()
    bare = onnx.helper.make_graph(graph.node, "arm", kept, graph.output, graph.initializer)
    return onnx.helper.make_model(bare, opset_imports=traced.opset_import, ir_version=8).SerializeToString()


@torch.no_grad()
def graphs() -> dict[str, bytes]:
    config = ArmConfig(vocab_size=11, hidden_size=24, convolution_size=5, head_size=7, match_size=6, scope_size=3)
    model = _Stages(config).eval().requires_grad_(False)
    return {name: _trace(model, function, arguments) for name, function, arguments in _stages(model)}


if __name__ == "__main__":
    for graph_name, content in graphs().items():
        (GRAPHS / f"{graph_name}.onnx").write_bytes(content)
