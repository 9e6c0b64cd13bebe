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

_BLOCK = 384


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

    def directions(self, queries: Sequence[Traced], damping: float, for_rotated: bool = False) -> Directions:
        """For the examples of these batches in turn, with `damping` added to every eigenvalue.

        `for_rotated` leaves them in the eigenbasis, for training examples that `fit` has left there too.
        """
        directions = Directions(wrong_probability(torch.cat([batch.margins for batch in queries])))
        rotated = [_rotated(batch, self.input_bases, self.output_bases) for batch in queries]
        for name, eigenvalues in self.eigenvalues.items():
            solved = torch.cat([layers[name].gradients() for layers in rotated])
            solved /= eigenvalues + damping
            for matrix in () if for_rotated else solved:
                matrix.copy_(product(self.output_bases[name].T, product(matrix, self.input_bases[self.readers[name]])))
            directions.add(name, solved)
        return directions

    def tensors(self) -> dict[str, torch.Tensor]:
        parts = {"input": self.input_bases, "output": self.output_bases, "eigenvalues": self.eigenvalues}
        return {f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, torch.Tensor], readers: dict[str, str]) -> "Curvature":
        inputs = {reader: tensors[f"input/{reader}"] for reader in readers.values()}
        outputs, values = ({name: tensors[f"{part}/{name}"] for name in readers} for part in ("output", "eigenvalues"))
        return cls(inputs, outputs, values, readers)


def fit(batches: Callable[[], Iterable[Traced]], leave_rotated: bool = False) -> Curvature:
    """Goes over the examples twice: for the bases, and for the eigenvalues in them.

    `leave_rotated` replaces each batch's factors with those in the eigenbasis.
    """
    input_moments: dict[str, torch.Tensor] = {}
    output_moments: dict[str, torch.Tensor] = {}
    readers: dict[str, str] = {}
    for batch in batches():
        roots = _weights(batch).sqrt()[:, None, None]
        for sharing in _by_inputs(batch.layers):
            readers |= dict.fromkeys(sharing, sharing[0])
            # Padding has no gradient, and must not count among the inputs.
            live = torch.stack([batch.layers[name].outputs.norm(dim=-1) for name in sharing]).any(0)
            _add_moment(input_moments, sharing[0], batch.layers[sharing[0]].inputs * live[..., None])
            for name in sharing:
                _add_moment(output_moments, name, batch.layers[name].outputs * roots)
    input_bases, output_bases = _bases(input_moments), _bases(output_moments)

    # As (input, output), like the tiles.
    sums = {name: basis.new_zeros(len(input_bases[readers[name]]), len(basis)) for name, basis in output_bases.items()}
    count = 0
    for batch in batches():
        rotated, weights = _rotated(batch, input_bases, output_bases), _weights(batch)
        count += len(weights)
        for name, factors in rotated.items():
            for total, tile in zip(sums[name].split(factors.tile_size), factors.tiles(), strict=True):
                total.view(-1).addmv_(tile.flatten(1).square_().T, weights)
        if leave_rotated:
            batch.layers.update(rotated)
    eigenvalues = {name: sums.pop(name).div_(count).T.contiguous() for name in list(sums)}
    return Curvature(input_bases, output_bases, eigenvalues, readers)


def _weights(batch: Traced) -> torch.Tensor:
    return batch.margins.sigmoid() * (-batch.margins).sigmoid()


def _rotated(
    batch: Traced, input_bases: dict[str, torch.Tensor], output_bases: dict[str, torch.Tensor]
) -> dict[str, Factors]:
    rotated = {}
    for sharing in _by_inputs(batch.layers):
        inputs = product(batch.layers[sharing[0]].inputs, input_bases[sharing[0]].T)
        for name in sharing:
            rotated[name] = Factors(inputs, product(batch.layers[name].outputs, output_bases[name].T))
    return rotated


def _by_inputs(layers: dict[str, Factors]) -> Iterable[list[str]]:
    sharing = defaultdict(list)
    for name, factors in layers.items():
        sharing[id(factors.inputs)].append(name)
    return sharing.values()


def _add_moment(moments: dict[str, torch.Tensor], name: str, states: torch.Tensor) -> None:
    """Only the blocks of the lower triangle, which is all that `eigh` reads."""
    rows = states.flatten(0, 1)
    if name not in moments:
        moments[name] = rows.new_zeros(rows.shape[1], rows.shape[1])
    for start in range(0, rows.shape[1], _BLOCK):
        end = start + _BLOCK
        # Not by `product`: oneDNN would need each slice copied, which costs more than it gains.
        moments[name][start:, start:end].addmm_(rows[:, start:].T, rows[:, start:end])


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
