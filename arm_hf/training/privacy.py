"""What a model keeps per token learns only where ten conversations use the token.

Otherwise, subtracting the starting model from a trained one would spell out the rare words of single conversations.
"""

import numpy as np
import torch
from torch import Tensor, nn

from arm_hf.baselines.modeling_mrfn import MrfnModel
from arm_hf.model.modeling_ranker import RankerModel
from arm_hf.training import vocabulary


class CommonRows:
    """Gives the optimizer a copy of the common tokens' rows in place of each whole table.

    No optimizer, weight decay or saved optimizer state can then touch a rare row, and a step has less to do.
    """

    def __init__(self, model: RankerModel, common: np.ndarray) -> None:
        """`common` holds the ids of the tokens that may learn."""
        tables = [model.get_input_embeddings().weight]
        tables += [table for name, table in model.named_parameters() if name.endswith("log_idf")]
        self.ids = dict.fromkeys(tables, torch.from_numpy(common))
        if isinstance(model, MrfnModel):  # it keeps a row for each byte, and spells unknown words by their hashes
            words = set(model.tokenizer.convert_ids_to_tokens(common.tolist())) - {vocabulary.UNKNOWN}
            self.ids[model.letters.weight] = torch.tensor(sorted(set("".join(words).encode())), dtype=torch.long)
        self.copies: dict[Tensor, Tensor] = {}

    def stand_in(self, parameter: Tensor) -> Tensor:
        """What the optimizer gets for `parameter`."""
        if parameter not in self.ids:
            return parameter
        self.ids[parameter] = self.ids[parameter].to(parameter.device)
        self.copies[parameter] = nn.Parameter(parameter.detach()[self.ids[parameter]])
        return self.copies[parameter]

    def take_gradients(self) -> None:
        for table, rows in self.copies.items():
            rows.grad = None if table.grad is None else table.grad.index_select(0, self.ids[table])
            table.grad = None

    @torch.no_grad()
    def write_back(self) -> None:
        for table, rows in self.copies.items():
            table.index_copy_(0, self.ids[table], rows)
