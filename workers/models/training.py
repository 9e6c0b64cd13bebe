"""The one training loop: the rate, clipping, validation, the best state, checkpoints and resuming."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path
from typing import Protocol

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from tracker.errors import TrackerError

Weights = dict[str, torch.Tensor]
_MAX_PARTS = 1024
# A smaller gain over the last quarter of training does not count as still improving.
_LEAST_GAIN = 0.001


class Monitor(Protocol):
    """What the loop needs of a run."""

    def progress(self, phase: str, done: int | None = None, total: int | None = None) -> None: ...
    def log_curves(self, step: int, values: Mapping[str, Mapping[str, float]]) -> None: ...
    def checkpoint_due(self) -> bool: ...
    def save_checkpoint(self, step: int, write: Callable[[Path], None]) -> None: ...
    def last_checkpoint(self) -> AbstractContextManager[Path | None]: ...


@dataclass(frozen=True)
class Plateau:
    """Halve the rate and then stop as validations bring no gain, and go back to the best state."""

    # The validation metric to maximise. While it has never been above 0, validations do not count.
    select: str
    halve_after: int
    stop_after: int


@dataclass(frozen=True)
class Schedule:
    max_steps: int
    validate_every: int
    clip: float | None
    plateau: Plateau | None = None
    # The rate rises from 0 over this many steps, and then falls to 0 at the end. None leaves it as it is.
    warm_up: int | None = None
    # Steps between points of the loss curve, besides those at validations.
    log_every: int | None = None
    validation_split: str = "dev"

    def rate_factor(self, step: int) -> float:
        """For a step counted from 0."""
        if self.warm_up is None:
            return 1.0
        return step / self.warm_up if step < self.warm_up else (self.max_steps - step) / (self.max_steps - self.warm_up)


@dataclass
class Standing:
    lr: float
    step: int = 0
    best_step: int = 0
    best_score: float = 0.0
    validations_without_gain: int = 0
    loss_sum: float = 0.0
    loss_steps: int = 0
    # The best score before the last quarter of the steps allowed.
    earlier_best_score: float = 0.0
    # Whether the steps ran out while a score of at most 1 was rising.
    still_improving: bool = False


class Learner:
    """A model in training. Where several train together, `name` tells their curves apart."""

    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, name: str = "") -> None:
        self.model, self.optimizer, self.name = model, optimizer, name
        self.parameters = list(model.parameters())
        self.standing = Standing(optimizer.param_groups[0]["lr"])
        self.best: Weights = {}
        # Summed on the device, so that a step never waits for it.
        self.loss_sum = torch.zeros((), device=self.parameters[0].device)

    def goes_on(self, schedule: Schedule) -> bool:
        return self.standing.step < schedule.max_steps and not self._has_stalled(schedule)

    def _has_stalled(self, schedule: Schedule) -> bool:
        return schedule.plateau is not None and self.standing.validations_without_gain >= schedule.plateau.stop_after

    def step(self, loss: torch.Tensor, schedule: Schedule) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.standing.lr * schedule.rate_factor(self.standing.step)
        if schedule.clip:
            _clip(self.parameters, schedule.clip)
        self.optimizer.step()
        self.loss_sum += loss
        self.standing.step += 1
        self.standing.loss_steps += 1

    def review(self, scores: Mapping[str, float], schedule: Schedule) -> dict[str, Mapping[str, float]]:
        """Take in a validation, which may be empty, and return the curves' points."""
        standing = self.standing
        loss, standing.loss_steps = float(self.loss_sum) / standing.loss_steps, 0
        self.loss_sum.zero_()
        if not all(map(math.isfinite, (loss, *scores.values()))):
            raise TrackerError(f"Training diverged: the loss is not finite at step {standing.step}. Lower --lr.")
        if scores:
            shown = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
            print(f"step {standing.step}: loss {loss:.4f}; {schedule.validation_split} {shown} {self.name}".rstrip())
            if schedule.plateau and _is_best(standing, scores[schedule.plateau.select], schedule.plateau):
                self.best = _copy_of(self.model)
            if standing.step <= 0.75 * schedule.max_steps:
                standing.earlier_best_score = standing.best_score
            if standing.step == schedule.max_steps and not self._has_stalled(schedule):
                gain = standing.best_score - standing.earlier_best_score
                standing.still_improving = gain > _LEAST_GAIN and standing.best_score < 1
        return {"train": {"loss": loss, "lr": self.optimizer.param_groups[0]["lr"]}, schedule.validation_split: scores}


# Given a step's number from 0, a number of parts and some learners: each part's share of their losses, in turn.
Losses = Callable[[int, int, Sequence[Learner]], Iterable[torch.Tensor]]


def train(
    learners: Sequence[Learner],
    losses_at: Losses,
    validate: Callable[[Sequence[Learner]], Sequence[Mapping[str, float]]],
    schedule: Schedule,
    monitor: Monitor,
) -> None:
    """Train on the same batches, each learner by its own schedule."""
    with monitor.last_checkpoint() as path:
        if path:
            _restore(path, learners)
    parts = 1
    _set_training(learners, True)
    while active := [learner for learner in learners if learner.goes_on(schedule)]:
        step = active[0].standing.step + 1
        losses, parts = _gradients(active, losses_at, step - 1, parts)
        for learner, loss in zip(active, losses, strict=True):
            learner.step(loss, schedule)
        monitor.progress("training", step, max(_expected_steps(learner.standing, schedule) for learner in active))

        if step % schedule.validate_every == 0 or step == schedule.max_steps:
            _set_training(active, False)
            monitor.log_curves(step, _reviewed(active, validate(active), schedule))
            _set_training(active, True)
        elif schedule.log_every and step % schedule.log_every == 0:
            monitor.log_curves(step, _reviewed(active, [{}] * len(active), schedule))
        if monitor.checkpoint_due() and step < schedule.max_steps:
            monitor.save_checkpoint(step, _checkpoint_writer(learners))
    for learner in learners:
        if learner.best:
            learner.model.load_state_dict(learner.best)
    _set_training(learners, False)


def _reviewed(
    learners: Sequence[Learner], validations: Sequence[Mapping[str, float]], schedule: Schedule
) -> dict[str, dict[str, float]]:
    curves: dict[str, dict[str, float]] = {"train": {}, schedule.validation_split: {}}
    for learner, scores in zip(learners, validations, strict=True):
        for split, values in learner.review(scores, schedule).items():
            curves[split] |= {f"{name} {learner.name}".rstrip(): value for name, value in values.items()}
    return curves


def _set_training(learners: Sequence[Learner], training: bool) -> None:
    for learner in learners:
        learner.model.train(training)


def _gradients(learners: Sequence[Learner], losses_at: Losses, step: int, parts: int) -> tuple[torch.Tensor, int]:
    """Work out a step's gradients, in ever more parts for as long as GPU memory runs out. Returns loss and parts."""
    random_state = torch.get_rng_state()

    def backward(loss: torch.Tensor) -> torch.Tensor:
        loss.sum().backward()
        return loss.detach()

    while True:
        for learner in learners:
            learner.optimizer.zero_grad()
        try:
            return reduce(torch.add, map(backward, losses_at(step, parts, learners))), parts
        except torch.OutOfMemoryError:
            if parts >= _MAX_PARTS:
                raise
        parts *= 2
        print(f"Out of GPU memory: each batch now goes in up to {parts} parts.")
        torch.cuda.empty_cache()
        torch.set_rng_state(random_state)


def _clip(parameters: list[torch.nn.Parameter], limit: float) -> None:
    norm = torch.nn.utils.get_total_norm([each.grad for each in parameters if each.grad is not None], foreach=True)
    # Looking at the norm is free on a CPU and nearly always saves the scaling; on a GPU it would stall the queue.
    if norm.device.type != "cpu" or norm > limit:
        torch.nn.utils.clip_grads_with_norm_(parameters, limit, norm, foreach=True)


def _is_best(standing: Standing, score: float, plateau: Plateau) -> bool:
    if score > standing.best_score or standing.best_score == 0:
        standing.best_step, standing.best_score, standing.validations_without_gain = standing.step, score, 0
        return True
    standing.validations_without_gain += 1
    if standing.validations_without_gain % plateau.halve_after == 0:
        standing.lr /= 2
    return False


def _expected_steps(standing: Standing, schedule: Schedule) -> int:
    """Where training ends if nothing more is gained."""
    if schedule.plateau is None:
        return schedule.max_steps
    return min(schedule.max_steps, standing.best_step + schedule.plateau.stop_after * schedule.validate_every)


def _copy_of(model: torch.nn.Module) -> Weights:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in model.state_dict().items()}


def _checkpoint_writer(learners: Sequence[Learner]) -> Callable[[Path], None]:
    """Safetensors and JSON, so that reading a checkpoint runs no code."""
    parts = {"random": {"cpu": torch.get_rng_state()}}
    if (device := learners[0].loss_sum.device).type == "cuda":
        parts["random"]["cuda"] = torch.cuda.get_rng_state(device)
    for number, learner in enumerate(learners):
        learner.standing.loss_sum = float(learner.loss_sum)
        parts |= {f"{number}/model": _copy_of(learner.model), f"{number}/best": learner.best}
        states = learner.optimizer.state_dict()["state"]
        parts |= {f"{number}/optimizer/{index}": state for index, state in states.items()}
    tensors = {f"{part}/{name}": tensor.cpu() for part, named in parts.items() for name, tensor in named.items()}
    standings = json.dumps([asdict(learner.standing) for learner in learners])
    return lambda path: save_file(tensors, path, {"standings": standings})


def _restore(path: Path, learners: Sequence[Learner]) -> None:
    parts: dict[str, Weights] = {}
    with safe_open(path, "pt") as file:
        standings = json.loads(file.metadata()["standings"])
        for key in file.keys():  # noqa: SIM118
            part, _, name = key.rpartition("/")
            parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
    for number, (learner, standing) in enumerate(zip(learners, standings, strict=True)):
        learner.standing, learner.best = Standing(**standing), parts.get(f"{number}/best", {})
        learner.loss_sum.fill_(learner.standing.loss_sum)
        learner.model.load_state_dict(parts[f"{number}/model"])
        prefix = f"{number}/optimizer/"
        states = {int(part.removeprefix(prefix)): state for part, state in parts.items() if part.startswith(prefix)}
        learner.optimizer.load_state_dict({**learner.optimizer.state_dict(), "state": states})
    torch.set_rng_state(parts["random"]["cpu"])
    if (device := learners[0].loss_sum.device).type == "cuda" and "cuda" in parts["random"]:
        torch.cuda.set_rng_state(parts["random"]["cuda"], device)
