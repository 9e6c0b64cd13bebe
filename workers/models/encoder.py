"""A frozen encoder that gives every layer's state of every piece."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tracker.errors import TrackerError
from tracker.methods.layers import layer_names
from tracker.models.pinning import FEATURE_WIDTH_FIELDS
from workers.models.alignment import special_ids
from workers.models.batching import padded, positions_a_batch
from workers.models.loading import is_decoder, max_length
from workers.models.lxmert import LxmertStates

_BLACK_IMAGE_REGIONS = 36


class Encoder:
    """`visual` holds one row of features a region, shown to the model beside every sentence. LXMERT needs `boxes`."""

    @torch.no_grad()
    def __init__(
        self,
        network: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        visual: torch.Tensor | None = None,
        boxes: torch.Tensor | None = None,
        start_token: bool | None = None,
    ) -> None:
        self.tokenizer, self.device, self.dtype = tokenizer, network.device, network.dtype
        self._network = network
        self._visual, boxes = (None if each is None else each.to(self.device, self.dtype) for each in (visual, boxes))
        is_lxmert = network.config.model_type == "lxmert"
        self._states = LxmertStates(network, self._visual, boxes) if is_lxmert else self._hidden_states
        self.is_decoder = is_decoder(network.config)
        self.prefix, self.suffix = special_ids(tokenizer, start_token if self.is_decoder else None)
        self.max_length = max_length(network, tokenizer)
        self.regions = 0 if visual is None else len(visual)
        self.positions_a_batch = positions_a_batch(self.device)
        self._vocabulary = network.get_input_embeddings().get_parameter("weight").shape[0]
        trial = [*self.prefix, *tokenizer.encode("a", add_special_tokens=False), *self.suffix]
        layers = self.states([trial])
        if any(layer.shape != layers[0].shape or layer.shape[1] != len(trial) for layer in layers):
            raise TrackerError("The model's layers differ in width or length, so they cannot be mixed piece by piece.")
        self.width = layers[0].shape[-1]
        counted = {"model_type": "", "num_layers": len(layers) - 1}
        self.layer_names = layer_names(network.config.to_dict() if is_lxmert else counted)

    @torch.no_grad()
    def states(self, sequences: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """For each layer, a tensor of (sequence, position, width). The sequences include their special tokens."""
        # The tokenizer's pad id, since VisualBERT's configuration names a wrong one.
        ids, mask = padded(sequences, self.tokenizer.pad_token_id or 0)
        if int(ids.max()) >= self._vocabulary:
            raise TrackerError(
                f"The tokenizer gives id {int(ids.max())}, but the model knows only {self._vocabulary} pieces. "
                "Put the model's own tokenizer in its folder."
            )
        return self._states(ids.to(self.device), mask.to(self.device))

    def _hidden_states(self, ids: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self._visual is not None:
            inputs["visual_embeds"] = self._visual.expand(len(ids), -1, -1)
        layers = self._network(**inputs, output_hidden_states=True).hidden_states
        # VisualBERT's text positions come first.
        return [layer[:, : ids.shape[1]] for layer in layers]


def blank_regions(network: PreTrainedModel) -> tuple[torch.Tensor, torch.Tensor]:
    """Features and boxes."""
    width = getattr(network.config, FEATURE_WIDTH_FIELDS[network.config.model_type])
    return torch.zeros(_BLACK_IMAGE_REGIONS, width), torch.zeros(_BLACK_IMAGE_REGIONS, 4)
