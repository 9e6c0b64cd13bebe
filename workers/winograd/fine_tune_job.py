"""Joins fine-tuning and scoring to a `winograd` run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import transformers
from scipy.special import expit

from tracker.jobs.winograd import CONFIG_KEY, WinogradSpec
from tracker.runs.context import RunContext, Score
from workers.job_tools import Tally, device_of, trained_checkpoint, training_precision
from workers.models.finetuning import Recipe
from workers.models.loading import load_tokenizer, load_with_head, save_pretrained
from workers.winograd import inputs
from workers.winograd.heads import HEADS, Encoded, Head
from workers.winograd.names import AreNames, name_problems
from workers.winograd.problems import Problem, problems_of
from workers.winograd.tuning import mean_loss, p_above_chance, tune


def run(spec: WinogradSpec, context: RunContext) -> None:
    scored = {split: found for split in ("dev", "test") if (found := list(problems_of(context.examples(split))))}
    are_names = inputs.name_finder(context, spec.ner) if spec.ner else None
    # Before training, so that a name finder that cannot be loaded costs no hours.
    named = {split: _name_problems(problems, are_names) for split, problems in scored.items()}
    del are_names
    trained = _fine_tuned(spec, context, scored.get("dev", ())) if spec.epochs and not spec.from_run else None
    if trained:
        head = inputs.quick_twin(trained)
    else:
        with trained_checkpoint(context) as checkpoint:
            head = inputs.quick_twin(inputs.load_trained(context, checkpoint))
    measured = {split: _score(context, head, split, problems, named[split]) for split, problems in scored.items()}
    verdict = _verdict(context, measured)
    if trained:
        if verdict.get("at_chance"):
            context.note(f"Try {'--head blank, ' if spec.head == 'cls' else ''}a larger model or another seed.")
        setattr(trained.network.config, CONFIG_KEY, {"separator": spec.separator, **verdict})
        context.progress("saving the model")
        context.add_model(lambda folder: save_pretrained(trained.network, trained.tokenizer, folder))


def _name_problems(problems: Sequence[Problem], are_names: AreNames | None) -> list[bool] | None:
    answered = [problem.question for problem in problems if problem.answer]
    return name_problems(answered, are_names) if are_names else None


def _fine_tuned(spec: WinogradSpec, context: RunContext, dev: Sequence[Problem]) -> Head:
    assert spec.head and spec.lr and spec.epochs
    context.progress("loading the model")
    device, model, kind = device_of(context), context.loadable_model(), HEADS[spec.head]
    precision = training_precision(context, spec.precision)
    context.record({"head": spec.head, "zero_shot": 0})
    head_seed = spec.seed if spec.head == "cls" else None
    network = load_with_head(model.weights, getattr(transformers, kind.auto_class), head_seed).to(device)
    head = kind(network, load_tokenizer(model.tokenizer), spec.separator or "after")
    train = list(problems_of(context.examples("train")))
    validation = head.encode([problem.question for problem in dev if problem.answer])
    recipe = Recipe(spec.seed, spec.lr, spec.batch_size, spec.epochs, precision)
    twins = [problem.twins for problem in train]
    steps = tune(head, _encoded(context, head, "train", train), twins, validation, recipe, context)
    context.add_metrics("train", {"steps": steps})
    return head


def _encoded(context: RunContext, head: Head, split: str, problems: Sequence[Problem]) -> list[Encoded]:
    encoded = head.encode([problem.question for problem in problems])
    inputs.note_shortened(context, split, sum(each.shortened for each in encoded))
    return encoded


def _score(
    context: RunContext, head: Head, split: str, problems: Sequence[Problem], is_name: list[bool] | None
) -> dict[str, float]:
    margins = head.all_margins(
        _encoded(context, head, split, problems), Tally(context, f"scoring {split}", len(problems))
    )
    answers = np.array([problem.answer for problem in problems])
    known = answers != ""
    # A margin is the answer's over the other option, or else option 1's over option 2. A tie goes to option 1.
    predictions = np.where(np.where(answers == "2", -margins, margins) >= 0, "1", "2")
    scores = expit(np.where(known, margins, abs(margins)).astype(np.float64))
    context.add_scores(
        Score(problem.id, 0, [problem.answer] if problem.answer else None, [prediction], score)
        for problem, prediction, score in zip(problems, predictions.tolist(), scores.tolist(), strict=True)
    )
    if not known.any():
        return {}
    correct = (predictions == answers)[known]
    metrics = {"accuracy": correct.mean(), "loss": mean_loss(margins[known]), "p_value": p_above_chance(correct)}
    if is_name is not None:
        metrics |= {"name_problems": sum(is_name)} | (
            {"name_accuracy": correct[is_name].mean()} if any(is_name) else {}
        )
    context.add_metrics(split, metrics)
    return metrics


def _verdict(context: RunContext, measured: dict[str, dict[str, float]]) -> dict[str, Any]:
    """Whether the model beats chance, judged on dev, or else on test."""
    for split, metrics in measured.items():
        if metrics:
            tested: dict[str, Any] = {
                "split": split,
                "accuracy": float(metrics["accuracy"]),
                "p_value": metrics["p_value"],
            }
            return tested | {"at_chance": inputs.add_verdict(context, **tested)}
    context.note("No dev or test problem has an answer, so nothing shows whether the model beats chance.")
    return {}
