"""Telling which options are personal names, with a model that tags entities."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from transformers import AutoModelForTokenClassification, PreTrainedTokenizerBase

from tracker.datasets.records import BLANK
from tracker.methods.mentions import mentions
from tracker.models.pinning import Checkpoint, is_person
from workers.models.alignment import align, special_ids
from workers.models.batching import by_length, model_inputs, padded, positions_a_batch
from workers.models.loading import load_tokenizer, load_with_head, max_length
from workers.models.packing import pack_linear_layers
from workers.models.rows import logits_at
from workers.winograd.problems import Question

LEAST_ROWS_IN_TRAIN = 10
_SENTENCES_A_CANDIDATE = 5

# A sentence, and some options that it may mention.
Asked = tuple[str, Sequence[str]]
AreNames = Callable[[Sequence[Asked]], list[bool]]


class NameFinder:
    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self._network = load_with_head(checkpoint, AutoModelForTokenClassification).to(device)
        self._tokenizer, self._device = load_tokenizer(checkpoint), device
        self._prefix, self._suffix = special_ids(self._tokenizer)
        self._room = max_length(self._network, self._tokenizer) - len(self._prefix) - len(self._suffix)
        self._persons = [number for number, label in self._network.config.id2label.items() if is_person(label)]
        pack_linear_layers(self._network, self._network.config.model_type)

    @torch.no_grad()
    def __call__(self, asked: Sequence[Asked]) -> list[bool]:
        """Whether each sentence's options are all tagged as persons, at the first piece of their first mentions."""
        firsts = [[span for option in options for span in mentions(text, option)[:1]] for text, options in asked]
        whole = [number for number, (_, options) in enumerate(asked) if len(firsts[number]) == len(options)]
        texts = [asked[number][0].replace(BLANK, " ") for number in whole]
        # Each window of a sentence, with the places in it to read.
        windows: list[tuple[int, list[int], list[int]]] = []
        aligned = align(self._tokenizer, texts, [firsts[number] for number in whole]) if whole else ()
        for number, (ids, spans, *_) in zip(whole, aligned, strict=True):
            for start in {first // self._room * self._room for first, _ in spans}:
                places = [len(self._prefix) + first - start for first, _ in spans if 0 <= first - start < self._room]
                windows.append((number, self._prefix + ids[start : start + self._room] + self._suffix, places))
        verdicts = np.isin(np.arange(len(asked)), whole)
        lengths = np.array([len(ids) for _, ids, _ in windows], np.int64)
        for batch in by_length(lengths, positions_a_batch(self._device)):
            numbers, sequences, read = zip(*(windows[each] for each in batch), strict=True)
            inputs = model_inputs(sequences, None, self._tokenizer.pad_token_id or 0, self._device)
            at, counted = (each.to(self._device) for each in padded(read, 0))
            tags = logits_at(self._network, inputs, at).argmax(-1)
            is_name = torch.isin(tags, tags.new_tensor(self._persons)) | (counted == 0)
            np.logical_and.at(verdicts, list(numbers), is_name.all(1).cpu().numpy())
        return verdicts.tolist()  # type: ignore[no-any-return]


def name_problems(questions: Sequence[Question], are_names: AreNames) -> list[bool]:
    """Whether both options of each are names. The model is not asked about those that start in lower case."""
    likely = [number for number, (_, *options) in enumerate(questions) if not any(map(_is_lower_case, options))]
    verdicts = dict(zip(likely, are_names([(questions[n].text, questions[n][1:]) for n in likely]), strict=True))
    return [verdicts.get(number, False) for number in range(len(questions))]


def frequent_names(train: Iterable[Question], are_names: AreNames) -> list[str]:
    """The options of at least ten rows that are names in most of their first few sentences, in sorted order."""
    sentences: dict[str, list[str]] = defaultdict(list)
    for text, *options in train:
        for option in options:
            if not _is_lower_case(option) and len(sentences[option]) < LEAST_ROWS_IN_TRAIN:
                sentences[option].append(text)
    frequent = sorted(option for option, texts in sentences.items() if len(texts) == LEAST_ROWS_IN_TRAIN)
    # Every other row, since twins are nearly one sentence.
    asked = [(text, [option]) for option in frequent for text in sentences[option][::2][:_SENTENCES_A_CANDIDATE]]
    votes = np.reshape(are_names(asked), (-1, _SENTENCES_A_CANDIDATE)).sum(1)
    return [option for option, count in zip(frequent, votes, strict=True) if 2 * count > _SENTENCES_A_CANDIDATE]


def name_tokens(tokenizer: PreTrainedTokenizerBase, name: str) -> tuple[tuple[int, ...], ...]:
    """Return the name's tokens after a space, and at the start of a text. They differ in a byte-level tokenizer."""
    return tuple(tuple(tokenizer.encode(text, add_special_tokens=False)) for text in (f" {name}", name))


def misread_names(tokenizer: PreTrainedTokenizerBase, names: Iterable[str]) -> dict[str, str]:
    """Return the names that the model would not see as themselves, each with what it would see.

    Of names that have the same tokens, such as José and Jose without accents, the one that they spell is read rightly.
    """
    tokens = {name: name_tokens(tokenizer, name) for name in names}
    misread: dict[str, str] = {}
    owners: dict[tuple[int, ...], str] = {}
    for name in sorted(
        tokens, key=lambda name: str(tokenizer.decode(list(tokens[name][1]))).strip().lower() != name.lower()
    ):
        if any(not ids or tokenizer.unk_token_id in ids for ids in tokens[name]):
            misread[name] = "an unknown token"
        elif (owner := owners.setdefault(tokens[name][0], name)) != name:
            misread[name] = owner
    return misread


def _is_lower_case(option: str) -> bool:
    return option[:1].islower()
