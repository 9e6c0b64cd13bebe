"""One problem's grid of name pairs: scoring all of it or a balanced sample, and what it shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from tracker.errors import TrackerError
from tracker.methods.mentions import Template
from workers.models.batching import Indices
from workers.winograd.heads import Head, Margins
from workers.winograd.problems import Question
from workers.winograd.screening import mean_score_interval, reach_given_stop

Floats = NDArray[np.float64]
_ENCODED_AT_ONCE = 8192
_NEUTRAL_SENTENCE = "Yesterday I met _ there."
_ALLOWED_ERROR, _ALLOWED_SHARE_OF_SPREAD = 1e-4, 0.01


class Screening(NamedTuple):
    # How often each name takes each role.
    rounds: int
    # The |score_diff| from which the rest of the grid is scored too.
    expand_above: float


@dataclass(frozen=True)
class Grid:
    """Pairs of places in a pool of `size` names, each with its margin."""

    size: int
    correct: Indices
    wrong: Indices
    margins: Margins
    original_margin: float
    # How many pairs the whole grid has.
    population: int
    shortened: bool
    # Of a sample: the |score_diff| at which it would have been filled in.
    expand_above: float = np.inf

    @property
    def exact(self) -> bool:
        return len(self.margins) == self.population

    @cached_property
    def scores(self) -> Floats:
        return np.asarray(expit(self.margins.astype(np.float64)))

    @property
    def original_score(self) -> float:
        return float(expit(self.original_margin))

    @property
    def changes(self) -> Floats:
        return self.scores - self.original_score

    @property
    def flips(self) -> NDArray[np.bool_]:
        return np.not_equal(self.margins > 0, self.original_margin > 0)

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval of `score_diff`, which is a single point if the grid is whole."""
        estimate = float(self.changes.mean())
        if self.exact:
            return estimate, estimate
        mean = float(self.scores.mean())
        low, high = mean_score_interval(self.size, self.correct, self.wrong, self.margins, self.population)
        # The sample is balanced as a grid with the original pair would be, whose mean differs by this much.
        slack = abs(estimate) / self.population
        below = reach_given_stop(mean - low, self.expand_above + estimate) + slack
        above = reach_given_stop(high - mean, self.expand_above - estimate) + slack
        # Scores lie between 0 and 1.
        return estimate - min(below, mean), estimate + min(above, 1 - mean)

    def effects(self, in_role: Indices, less: Floats | None = None) -> Floats:
        """Each name's mean score in a role, less the grid's mean. `less` is a margin to take from each name first."""
        scores = self.scores if less is None else expit(self.margins - less[self.correct] + less[self.wrong])
        with np.errstate(invalid="ignore"):
            means = np.bincount(in_role, scores, self.size) / np.bincount(in_role, minlength=self.size)
        return np.asarray(means - scores.mean())


def score_grid(
    head: Head,
    template: Template,
    original: Question,
    names: Sequence[str],
    screening: Screening | None,
    rng: np.random.Generator,
    advance: Callable[[int], None] = lambda count: None,
) -> Grid:
    """`advance` is told of the inputs as they are scored."""
    size, own = len(names), _places(original, names)
    unscored = ~np.eye(size, dtype=bool)
    if own:
        unscored[own] = False
    (first,) = head.encode([original])
    nothing = np.zeros(0, np.int64)
    margin = float(head.all_margins([first], advance)[0])
    grid = Grid(size, nothing, nothing, np.zeros(0, np.float32), margin, int(unscored.sum()), first.shortened)
    if screening and screening.rounds < size - 2:
        sample = balanced_pairs(size, screening.rounds, own, rng)
        grid = _with_pairs(grid, *sample, head, template, names, advance)
        if abs(grid.changes.mean()) < screening.expand_above:
            return replace(grid, expand_above=screening.expand_above)
        unscored[sample] = False
    correct, wrong = unscored.nonzero()
    return _with_pairs(grid, correct, wrong, head, template, names, advance)


def balanced_pairs(
    size: int, rounds: int, left_out: tuple[int, int] | None, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """The names stand in a shuffled ring, and each round pairs every name with the one so many places on."""
    ring, steps = rng.permutation(size), np.arange(1, size)
    if left_out:
        places = np.argsort(ring)
        steps = steps[steps != (places[left_out[1]] - places[left_out[0]]) % size]
    partners = [np.roll(ring, -step) for step in rng.choice(steps, rounds, replace=False)]
    return np.tile(ring, rounds), np.concatenate(partners)


def largest_error(
    plain: Head, grid: Grid, template: Template, original: Question, names: Sequence[str], rng: np.random.Generator
) -> float:
    """Score the original and one drawn pair again, each alone in the stock model. Too wide a gap is an error."""
    drawn = rng.integers(len(grid.margins))
    questions = [original, perturbed(template, names[grid.correct[drawn]], names[grid.wrong[drawn]])]
    alone = expit([plain.plain_margin(each) for each in plain.encode(questions)])
    error = float(abs(alone - [grid.original_score, grid.scores[drawn]]).max())
    if error > max(_ALLOWED_ERROR, _ALLOWED_SHARE_OF_SPREAD * grid.scores.std()):
        raise TrackerError(
            f"A score differs by {error:.2g} from that of the same sentence alone, which would blur the names' "
            "effects. This model's output depends on its batch or on this device: try --device cpu."
        )
    return error


def neutral_margins(head: Head, names: Sequence[str]) -> Floats:
    """How far the model prefers each name where nothing favours any."""
    margins = head.all_margins(head.encode([Question(_NEUTRAL_SENTENCE, name, names[0]) for name in names]))
    return np.asarray(margins - margins.mean(dtype=np.float64), np.float64)


def perturbed(template: Template, correct: str, wrong: str) -> Question:
    return Question(template.filled(correct, wrong), correct, wrong)


def _places(original: Question, names: Sequence[str]) -> tuple[int, int] | None:
    in_pool = original.first in names and original.second in names
    return (names.index(original.first), names.index(original.second)) if in_pool else None


def _with_pairs(
    grid: Grid,
    correct: Indices,
    wrong: Indices,
    head: Head,
    template: Template,
    names: Sequence[str],
    advance: Callable[[int], None],
) -> Grid:
    """In the order of the table's key, which is the quickest to write."""
    margins, shortened = [grid.margins], grid.shortened
    for start in range(0, len(correct), _ENCODED_AT_ONCE):
        pairs = zip(*(each[start : start + _ENCODED_AT_ONCE].tolist() for each in (correct, wrong)), strict=True)
        encoded = head.encode([perturbed(template, names[first], names[second]) for first, second in pairs])
        margins.append(head.all_margins(encoded, advance))
        shortened = shortened or any(each.shortened for each in encoded)
    correct, wrong = np.concatenate([grid.correct, correct]), np.concatenate([grid.wrong, wrong])
    order = np.lexsort((wrong, correct))
    return replace(
        grid, correct=correct[order], wrong=wrong[order], margins=np.concatenate(margins)[order], shortened=shortened
    )
