"""Notices that a network has changed, in the few microseconds that a turn can spare."""

from typing import Any

import numpy as np

_PROBES = 4


class Watch:
    """Sees training, new hooks, layers and parameters, and edits in place.

    torch counts neither a fused optimiser's step nor an edit of `.data`, so on a CPU a few values of each parameter are
    compared too. An edit of `.data` that spares those, such as of a single row, goes unnoticed.
    """

    def __init__(self, network: Any) -> None:
        self._network, self._parameters = network, list(network.parameters())
        self._members = [held for m in network.modules() for held in (m._modules, m._parameters) if held]
        self._hooks = [held for m in network.modules() for held in (m._forward_hooks, m._forward_pre_hooks)]
        flat = [p.detach().numpy().reshape(-1) for p in self._parameters if p.is_cpu and p.is_contiguous()]
        self._probes = [values[:: -(len(values) // _PROBES + 1)] for values in flat] or [np.empty(0)]
        self._seen = self._state()

    def _state(self) -> tuple[object, ...]:
        settings = vars(self._network.config)
        return (
            self._network.tokenizer,
            settings["max_tokens"],
            settings["match_words"],
            any(self._hooks),
            [id(member) for held in self._members for member in held.values()],
            [(parameter._version, parameter.data_ptr()) for parameter in self._parameters],
            np.concatenate(self._probes).tobytes(),
        )

    def changed(self) -> bool:
        return self._state() != self._seen
