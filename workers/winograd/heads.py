"""The ways in which a model chooses between two options. Each gives a margin: the first's score less the second's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tracker.datasets.records import BLANK
from tracker.errors import TrackerError, excerpt
from workers.models.alignment import align, special_ids
from workers.models.batching import Indices, by_length, model_inputs, padded, positions_a_batch, within_memory
from workers.models.loading import has_segments, is_decoder, max_length
from workers.models.rows import logits_at, pooled_logits
from workers.winograd.problems import Question

Margins = NDArray[np.float32]


class Filled(NamedTuple):
    """One option, as the model reads it."""

    ids: list[int]
    segments: list[int] | None = None
    # A language model is asked for these pieces, at the positions from `start`.
    targets: Sequence[int] = ()
    start: int = 0


class Encoded(NamedTuple):
    first: Filled
    second: Filled
    shortened: bool = False

    @property
    def sequences(self) -> tuple[Filled, ...]:
        """Two options of as many masked pieces share one."""
        return (self.first,) if self.first.ids == self.second.ids else (self.first, self.second)

    @property
    def length(self) -> int:
        return max(len(self.first.ids), len(self.second.ids))


class Head(ABC):
    name: ClassVar[str]
    # The name of transformers' class that loads a model with this head.
    auto_class: ClassVar[str]

    def __init__(
        self,
        network: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        separator: str = "after",
        start_token: bool = True,
    ) -> None:
        self.network, self.tokenizer, self.separator = network, tokenizer, separator
        self._max_length = max_length(network, tokenizer)
        self._prefix, self._suffix = special_ids(tokenizer, start_token if is_decoder(network.config) else None)

    def encode(self, questions: Sequence[Question]) -> list[Encoded]:
        """A sentence longer than the model reads loses its text furthest from the blank, and is marked."""
        if not questions:
            return []
        sides = [text.split(BLANK) for text, _, _ in questions]
        firsts, seconds = (self._fill(sides, [each[option] for each in questions]) for option in (1, 2))
        return [
            each if each.length <= self._max_length else self._shortened(question, each.length)
            for question, each in zip(questions, map(Encoded, firsts, seconds), strict=True)
        ]

    def margins(self, batch: Sequence[Encoded]) -> torch.Tensor:
        """In one pass. The model sees each question's sequences side by side, in the order of the batch."""
        sequences = [sequence for each in batch for sequence in each.sequences]
        last = np.cumsum([len(each.sequences) for each in batch]) - 1
        homes = np.stack([np.concatenate([[0], last[:-1] + 1]), last], 1).ravel()
        options = [option for each in batch for option in (each.first, each.second)]
        scores = self._scores(sequences, options, homes.tolist())
        return scores[0::2] - scores[1::2]

    @torch.no_grad()
    def all_margins(self, encoded: Sequence[Encoded], advance: Callable[[int], None] = lambda count: None) -> Margins:
        margins = np.empty(len(encoded), np.float32)
        for batch in batches_of(encoded, positions_a_batch(self.network.device)):
            parts = within_memory(lambda some: self.margins([encoded[each] for each in some]), batch)
            margins[batch] = torch.cat(parts).cpu().numpy()
            advance(len(batch))
        if not np.isfinite(margins).all():
            raise TrackerError("The model gives scores that are not finite. Its weights are damaged, or it diverged.")
        return margins

    @torch.no_grad()
    def plain_margin(self, encoded: Encoded) -> float:
        """Each option alone through the whole model, as a check on the quick way."""
        return self._plain_score(encoded.first) - self._plain_score(encoded.second)

    def _inputs(self, sequences: Sequence[Filled]) -> dict[str, torch.Tensor]:
        segments = [each.segments for each in sequences if each.segments]
        ids, pad_id = [each.ids for each in sequences], self.tokenizer.pad_token_id or 0
        return model_inputs(ids, segments, pad_id, self.network.device)

    def _shortened(self, question: Question, length: int) -> Encoded:
        before, after = question.text.split(BLANK)
        reach = max(len(before), len(after))
        while reach:
            reach = min(reach - 1, int(reach * max(0.5, self._max_length / length)))
            sides = [before[max(0, len(before) - reach) :], after[:reach]]
            first, second = self._fill([sides, sides], question[1:])
            if (length := Encoded(first, second).length) <= self._max_length:
                return Encoded(first, second, shortened=True)
        raise TrackerError(f"The options of {excerpt(question.text)} alone are longer than the model reads.")

    @abstractmethod
    def _fill(self, sides: Sequence[Sequence[str]], options: Sequence[str]) -> list[Filled]:
        """`sides` holds the text before each blank and the text after it."""

    @abstractmethod
    def _scores(self, sequences: Sequence[Filled], options: Sequence[Filled], homes: list[int]) -> torch.Tensor:
        """One an option. `homes` says which sequence each is read from."""

    @abstractmethod
    def _plain_score(self, option: Filled) -> float: ...


def batches_of(encoded: Sequence[Encoded], positions: int) -> Iterator[Indices]:
    """Questions of like length, which all take one sequence or all take two."""
    shapes = np.array([(len(each.sequences), each.length) for each in encoded], np.int64).reshape(-1, 2)
    for count in (2, 1):
        members = np.flatnonzero(shapes[:, 0] == count)
        for batch in by_length(shapes[members, 1], positions // count):
            yield members[batch]


class ChoiceHead(Head):
    """The paper's: each option fills the blank, and a linear layer scores the pooled first position."""

    name, auto_class = "cls", "AutoModelForMultipleChoice"

    def _fill(self, sides: Sequence[Sequence[str]], options: Sequence[str]) -> list[Filled]:
        filled = [
            (before + option, after.strip()) if self.separator == "after" else (before.strip(), option + after)
            for (before, after), option in zip(sides, options, strict=True)
        ]
        found = self.tokenizer(*map(list, zip(*filled, strict=True)), return_attention_mask=False, verbose=False)
        segments = found.get("token_type_ids") if has_segments(self.network) else None
        return list(map(Filled, found["input_ids"], segments or [None] * len(filled)))

    def _scores(self, sequences: Sequence[Filled], options: Sequence[Filled], homes: list[int]) -> torch.Tensor:
        return pooled_logits(self.network, self._as_choices(sequences))[homes, 0].float()

    def _plain_score(self, option: Filled) -> float:
        return float(self.network(**self._as_choices([option])).logits)

    def _as_choices(self, sequences: Sequence[Filled]) -> dict[str, torch.Tensor]:
        return {name: values[:, None] for name, values in self._inputs(sequences).items()}


class LanguageHead(Head):
    """Scores an option by the log-probabilities that the model's own language head gives some pieces."""

    def _fill(self, sides: Sequence[Sequence[str]], options: Sequence[str]) -> list[Filled]:
        pairs = list(zip(sides, options, strict=True))
        texts = [before + option + after for (before, after), option in pairs]
        spans = [[(len(before), len(before) + len(option))] for (before, _), option in pairs]
        return [self._around(each.ids, *each.spans[0]) for each in align(self.tokenizer, texts, spans)]

    def _scores(self, sequences: Sequence[Filled], options: Sequence[Filled], homes: list[int]) -> torch.Tensor:
        device = self.network.device
        targets, counted = (each.to(device) for each in padded([option.targets for option in options], 0))
        starts, counts = torch.tensor([(each.start, len(each.targets)) for each in sequences], device=device).T
        steps = torch.minimum(torch.arange(targets.shape[1], device=device), counts[:, None] - 1)
        logits = logits_at(self.network, self._inputs(sequences), starts[:, None] + steps).float()
        rows = torch.tensor(homes, device=device)
        chosen = logits[rows[:, None], steps[rows], targets] - logits.logsumexp(-1)[rows]
        return self._pooled((chosen * counted).sum(1), counted.sum(1))

    def _plain_score(self, option: Filled) -> float:
        logits = self.network(**self._inputs([option])).logits[0].log_softmax(-1)
        total = sum(logits[option.start + step, piece] for step, piece in enumerate(option.targets))
        return float(self._pooled(total, len(option.targets)))

    @abstractmethod
    def _around(self, ids: list[int], start: int, end: int) -> Filled:
        """Given a sentence's pieces, and which of them are the option's."""

    @abstractmethod
    def _pooled(self, total: Any, pieces: Any) -> torch.Tensor: ...


class BlankHead(LanguageHead):
    """Kocijan et al. (2019): the mean log-probability of the option's pieces, all masked at once."""

    name, auto_class = "blank", "AutoModelForMaskedLM"

    def _around(self, ids: list[int], start: int, end: int) -> Filled:
        if self.tokenizer.mask_token_id is None:
            raise TrackerError("The model's tokenizer has no mask token, so the blank cannot be masked.")
        masked = [*self._prefix, *ids[:start], *[self.tokenizer.mask_token_id] * (end - start), *ids[end:]]
        return Filled(masked + self._suffix, None, ids[start:end], len(self._prefix) + start)

    def _pooled(self, total: Any, pieces: Any) -> torch.Tensor:
        return torch.as_tensor(total / pieces)


class CausalHead(LanguageHead):
    """Trinh and Le (2018): the log-likelihood of the text after the option, or of the text's end if there is none."""

    name, auto_class = "causal", "AutoModelForCausalLM"

    def _around(self, ids: list[int], start: int, end: int) -> Filled:
        rest = ids[end:] or [self.tokenizer.eos_token_id]
        return Filled(self._prefix + ids[:end] + rest, None, rest, len(self._prefix) + end - 1)

    def _pooled(self, total: Any, pieces: Any) -> torch.Tensor:
        return torch.as_tensor(total)


HEADS: dict[str, type[Head]] = {head.name: head for head in (ChoiceHead, BlankHead, CausalHead)}
