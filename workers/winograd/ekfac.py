"""EK-FAC (Grosse et al. 2023): each layer's curvature as a Kronecker eigenbasis, with its own eigenvalues.

Between two options the Fisher is exactly p(1 - p) times the outer product of the margin's gradient, so no labels are
sampled and the fit is the same every time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch

from workers.models.kernels import product
from workers.winograd.gradients import Directions, Factors, Traced, wrong_probability

_BLOCK = 192


@dataclass(frozen=True)
class Curvature:
    """By layer. A basis has an eigenvector a row, and layers that read the same states share that of their inputs."""

    input_bases: dict[str, torch.Tensor]
    output_bases: dict[str, torch.Tensor]
    eigenvalues: dict[str, torch.Tensor]
    # The layer under whose name each layer's input basis is kept.
    readers: dict[str, str]

    @property
    def mean_eigenvalue(self) -> float:
        matrices = self.eigenvalues.values()
        return sum(float(each.sum(dtype=torch.float64)) for each in matrices) / sum(map(torch.numel, matrices))

    def directions(self, queries: Sequence[Traced], damping: float) -> Directions:
        """For the examples of these batches in turn, with `damping` added to every eigenvalue."""
        directions = Directions(wrong_probability(torch.cat([batch.margins for batch in queries])))
        for name, eigenvalues in self.eigenvalues.items():
            inward, outward = self.input_bases[self.readers[name]], self.output_bases[name]
            damped, solved = eigenvalues + damping, []
            for inputs, outputs in (batch.layers[name] for batch in queries):
                for gradient in product(outputs, outward.T).mT @ product(inputs, inward.T):
                    solved.append(product(outward.T, product(gradient / damped, inward)))
            directions.add(name, torch.stack(solved))
        return directions

    def tensors(self) -> dict[str, torch.Tensor]:
        parts = {"input": self.input_bases, "output": self.output_bases, "eigenvalues": self.eigenvalues}
        return {f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, torch.Tensor], readers: dict[str, str]) -> "Curvature":
        inputs = {reader: tensors[f"input/{reader}"] for reader in readers.values()}
        outputs, values = ({name: tensors[f"{part}/{name}"] for name in readers} for part in ("output", "eigenvalues"))
        return cls(inputs, outputs, values, readers)


def fit(batches: Callable[[], Iterable[Traced]]) -> Curvature:
    """Goes over the examples twice: for the bases, and for the eigenvalues in them."""
    input_moments: dict[str, torch.Tensor] = {}
    output_moments: dict[str, torch.Tensor] = {}
    readers: dict[str, str] = {}
    for batch in batches():
        weighted = _weighted(batch)
        for sharing in _by_inputs(weighted):
            readers |= dict.fromkeys(sharing, sharing[0])
            # Padding has no gradient, and must not count among the inputs.
            live = torch.stack([batch.layers[name].outputs.any(-1) for name in sharing]).any(0)
            _add_moment(input_moments, sharing[0], weighted[sharing[0]].inputs[live])
            for name in sharing:
                _add_moment(output_moments, name, weighted[name].outputs[live])
    input_bases, output_bases = _bases(input_moments), _bases(output_moments)

    eigenvalues: dict[str, torch.Tensor] = {}
    count = 0
    for batch in batches():
        weighted, count = _weighted(batch), count + len(batch.margins)
        for sharing in _by_inputs(weighted):
            inputs = product(weighted[sharing[0]].inputs, input_bases[sharing[0]].T)
            for name in sharing:
                rotated = Factors(inputs, product(weighted[name].outputs, output_bases[name].T))
                _add(eigenvalues, name, torch.cat([tile.square_().sum(0) for tile in rotated.tiles()]))
    return Curvature(input_bases, output_bases, {name: each.div_(count) for name, each in eigenvalues.items()}, readers)


def _weighted(batch: Traced) -> dict[str, Factors]:
    weights = (batch.margins.sigmoid() * (-batch.margins).sigmoid()).sqrt()[:, None, None]
    return {name: Factors(inputs, outputs * weights) for name, (inputs, outputs) in batch.layers.items()}


def _by_inputs(layers: dict[str, Factors]) -> Iterable[list[str]]:
    sharing = defaultdict(list)
    for name, factors in layers.items():
        sharing[id(factors.inputs)].append(name)
    return sharing.values()


def _add_moment(moments: dict[str, torch.Tensor], name: str, rows: torch.Tensor) -> None:
    """Only the blocks of the lower triangle, which is all that `eigh` reads."""
    if name not in moments:
        moments[name] = rows.new_zeros(rows.shape[1], rows.shape[1])
    for start in range(0, rows.shape[1], _BLOCK) if len(rows) else ():
        end = start + _BLOCK
        moments[name][start:end, :end] += product(rows[:, start:end].T, rows[:, :end])


def _add(totals: dict[str, torch.Tensor], name: str, value: torch.Tensor) -> None:
    totals[name] = totals[name].add_(value) if name in totals else value


def _bases(moments: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Empties `moments` as it goes."""
    return {name: _eigenvectors(moments.pop(name)).T.contiguous() for name in list(moments)}


def _eigenvectors(moment: torch.Tensor) -> torch.Tensor:
    moment = moment / moment.diagonal().max().clamp(min=torch.finfo(moment.dtype).tiny)
    try:
        vectors: torch.Tensor = torch.linalg.eigh(moment).eigenvectors
    # Many equal eigenvalues, as few examples give, can defeat float32.
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        vectors = torch.linalg.eigh(moment.double()).eigenvectors.to(moment.dtype)
    return vectors
