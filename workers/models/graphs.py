"""Training passes replayed as CUDA graphs. On short texts, launching a pass takes longer than running it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from transformers import PreTrainedModel

Inputs = Mapping[str, torch.Tensor]
Forward = Callable[[Inputs, torch.Tensor], torch.Tensor]
Shape = tuple[int, ...]

# Batches are padded to multiples of this, so that few shapes have to be recorded.
_GRAIN = 8
# Beyond this the GPU is the slower of the two, and a recording only takes memory.
_MOST_POSITIONS = 4096
_MOST_RECORDINGS = 64
# RoBERTa's first two position embeddings belong to padding.
_UNUSED_POSITIONS = 2

_current: ContextVar["Replayer | None"] = ContextVar("replayer", default=None)


def current_replayer() -> "Replayer | None":
    return _current.get()


class Replayer:
    """For steps of one forward and one backward pass. The backward pass sets the gradients, and adds to none."""

    def __init__(self, network: PreTrainedModel) -> None:
        self.network = network
        self._recordings: dict[Shape, _Recording] = {}
        self._shared: _Shared | None = None

    @contextmanager
    def replaying(self) -> Iterator[None]:
        token = _current.set(self if self.network.device.type == "cuda" else None)
        try:
            yield
        finally:
            _current.reset(token)

    def forget(self) -> None:
        """Gives the recordings' memory back."""
        self._recordings, self._shared = {}, None

    def logits(self, forward: Forward, inputs: Inputs, positions: torch.Tensor) -> torch.Tensor | None:
        """What `forward` would give, or None for a batch that is better run as it is."""
        rows, *choices, length = inputs["input_ids"].shape
        # Always with some padding: transformers takes another path without, which a recording would keep to.
        shape = (-(-rows // _GRAIN) * _GRAIN, *choices, (length // _GRAIN + 1) * _GRAIN)
        key = (*shape, positions.shape[1])
        if key not in self._recordings:
            too_long = shape[-1] + _UNUSED_POSITIONS > self.network.config.max_position_embeddings
            if too_long or shape[0] * shape[-1] > _MOST_POSITIONS or len(self._recordings) == _MOST_RECORDINGS:
                return None
            self._shared = self._shared or _Shared(self.network)
            self._recordings[key] = _Recording(self._shared, forward, inputs, positions, shape)
        return self._recordings[key].replay(inputs, positions)


class _Shared:
    """Recordings never overlap in time, so they can have one pool of memory and one set of gradients."""

    def __init__(self, network: PreTrainedModel) -> None:
        self.parameters = [each for each in network.parameters() if each.requires_grad]
        self.gradients = [torch.empty_like(each) for each in self.parameters]
        self.pad_id = network.config.pad_token_id or 0
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()


class _Recording:
    def __init__(self, shared: _Shared, forward: Forward, inputs: Inputs, positions: torch.Tensor, shape: Shape):
        self._pad_id = shared.pad_id
        self._inputs = {name: values.new_empty(shape) for name, values in inputs.items()}
        self._positions = positions.new_zeros(shape[0], positions.shape[1])
        self._forward, self._backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self._fill(inputs, positions)

        def gradients(logits: torch.Tensor, upstream: torch.Tensor) -> tuple[torch.Tensor, ...]:
            with torch.autocast("cuda", enabled=False):
                return torch.autograd.grad(logits, shared.parameters, upstream, allow_unused=True)

        # Kernels are chosen and loaded on their first call, which cannot be recorded. It must draw no dropout, or
        # a resumed run, which records at other steps, would differ.
        torch.cuda.synchronize()
        with torch.random.fork_rng([positions.device]), torch.cuda.stream(shared.stream):
            logits = forward(self._inputs, self._positions)
            self._upstream = torch.zeros_like(logits)
            gradients(logits, self._upstream)
        del logits
        with torch.cuda.graph(self._forward, shared.pool, shared.stream):
            logits = forward(self._inputs, self._positions)
        with torch.cuda.graph(self._backward, shared.pool, shared.stream):
            found = gradients(logits, self._upstream)
            used = [place for place, gradient in enumerate(found) if gradient is not None]
            _copy_all([shared.gradients[place] for place in used], [found[place] for place in used])
        self._logits = logits.detach()
        self._results = [(shared.parameters[place], shared.gradients[place]) for place in used]

    def replay(self, inputs: Inputs, positions: torch.Tensor) -> torch.Tensor:
        self._fill(inputs, positions)
        self._forward.replay()
        logits = self._logits[: len(positions)].clone().requires_grad_()
        logits.register_hook(self._replay_backward)
        return logits

    def _replay_backward(self, upstream: torch.Tensor) -> None:
        self._upstream.zero_()[: len(upstream)] = upstream
        self._backward.replay()
        for parameter, gradient in self._results:
            parameter.grad = gradient

    def _fill(self, inputs: Inputs, positions: torch.Tensor) -> None:
        for name, values in inputs.items():
            padded = self._inputs[name].fill_(self._pad_id if name == "input_ids" else 0)
            padded[: len(values), ..., : values.shape[-1]] = values
        # An added row needs something to attend to, or its NaN would reach the gradients.
        self._inputs["attention_mask"][len(positions) :, ..., 0].fill_(1)
        self._positions[: len(positions)] = positions


def _copy_all(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    """In one launch, if this release of torch has the private operator for it."""
    if hasattr(torch, "_foreach_copy_"):
        torch._foreach_copy_(targets, sources)
    else:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)
