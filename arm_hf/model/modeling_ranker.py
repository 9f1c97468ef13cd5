"""The base of every model: a network that ranks, through the fastest engine that can run it."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from arm_hf.model.network import Network
from arm_hf.model.torch_engine import TorchEngine
from arm_hf.model.watch import Watch
from arm_runtime.engine import Engine
from arm_runtime.ranker import Ranker
from arm_runtime.text.conversation import Turn
from arm_runtime.text.glossary import Glossary
from arm_runtime.text.tokens import Tokens


class RankerModel(Network, Ranker):
    # Set by the installed package: a checkpoint's own code runs without the graphs, and perhaps without onnxruntime.
    graph_engine: ClassVar[Callable[[Any, dict[str, np.ndarray], int], Engine] | None] = None
    _running: tuple[Watch, Engine] | None = None

    def has_graphs(self) -> bool:
        """Whether `export.py` has traced this network."""
        return False

    def engine(self) -> Engine:
        running = self._running
        if running is None or running[0].changed():
            self.float()
            running = self._running = Watch(self), self._new_engine()
        return running[1]

    def _new_engine(self) -> Engine:
        if RankerModel.graph_engine is None or not self.has_graphs() or self.device.type != "cpu":
            return TorchEngine(self)
        weights = {name: weight.detach().numpy() for name, weight in self.named_parameters()}
        return RankerModel.graph_engine(self.config, weights, torch.get_num_threads())

    def inputs(
        self, tokens: Tokens, turns: Sequence[Turn], windows: list[list[int]], glossaries: Sequence[Glossary]
    ) -> dict[str, Tensor]:
        """The arguments of `forward`. `tokens` holds the turns, then the replies."""
        arrays: dict[str, Any] = {**tokens._asdict(), "roles": [role for role, _ in turns], "windows": windows}
        descriptions: dict[str, int] = {}
        mentions = {
            position: descriptions.setdefault(glossary.descriptions[entry], len(descriptions))
            for glossary in (glossaries if self.config.use_knowledge else ())
            for position, entry in np.column_stack(glossary.find(tokens)).tolist()
        }
        if mentions:
            described = self.tokenize(list(descriptions))
            arrays.update(mentions=[list(mentions), list(mentions.values())])
            arrays.update(description_codes=described.codes, description_lengths=described.lengths)
        return {name: torch.as_tensor(array) for name, array in arrays.items()}

    def _forget(self) -> None:
        """Drops everything that was computed from the weights."""
        self._running = self._scorer = None

    def train(self, mode: bool = True) -> Self:
        if mode != self.training:
            self._forget()
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._forget()  # `to`, `cuda`, `float` and the like all pass through here
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_running": None, "_scorer": None, "_packer": None}
