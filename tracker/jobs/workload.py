"""What a run will take, as far as can be told before it starts."""

from typing import Any, NamedTuple

# Of an example's stored score, with its share of the index.
BYTES_A_SCORE = 40
# The weights in float32; and a checkpoint, which has the optimiser's two moments too, beside the one that it replaces.
BYTES_A_TRAINED_WEIGHT = 4 + 2 * 12


class Workload(NamedTuple):
    work: str
    # The most that it holds at one time, in the home and in the database. None where that is not known.
    disk_bytes: int | None = None


class ModelSize(NamedTuple):
    layers: int
    width: int
    vocabulary: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> "ModelSize":
        def first(*names: str) -> int:
            return next((config[name] for name in names if isinstance(config.get(name), int)), 0)

        layers = first("num_hidden_layers", "n_layer", "n_layers", "num_layers") or first("l_layers") + first(
            "x_layers"
        )
        return cls(layers, first("hidden_size", "n_embd", "dim", "d_model"), first("vocab_size"))

    @property
    def weights(self) -> int:
        """With the usual feed-forward layer of four times the width."""
        return self.width * (12 * self.layers * self.width + self.vocabulary)


def fine_tuning(size: ModelSize, train: int, scored: int, epochs: int, batch_size: int) -> Workload:
    steps = epochs * -(-train // batch_size)
    work = f"{steps:,} steps on {train:,} examples, and {scored:,} to score"
    return Workload(work, size.weights * BYTES_A_TRAINED_WEIGHT + scored * BYTES_A_SCORE)


def scoring(examples: int) -> Workload:
    return Workload(f"{examples:,} examples to score", examples * BYTES_A_SCORE)
