from tracker import JobSpec, RunContext, Score


class BagOfWords(JobSpec):
    """Softmax regression on words and pairs of words."""

    kind, version, code = "bag-of-words", 1, "bag_of_words:run"
    tasks, headline = ("classification", "relations"), ("accuracy",)
    steps: int = 200
    lr: float = 0.1


def run(spec: BagOfWords, context: RunContext) -> None:
    import numpy as np
    from scipy.special import softmax
    from sklearn.feature_extraction.text import CountVectorizer

    train, test = ([each for each in context.examples(split) if each.label] for split in ("train", "test"))
    words = CountVectorizer(ngram_range=(1, 2), token_pattern=r"\S+").fit(each.text for each in train)
    inputs, unseen = (words.transform(each.text for each in split) for split in (train, test))
    labels, gold = np.unique([each.label for each in train], return_inverse=True)
    with context.last_checkpoint() as path:
        weights = np.loadtxt(path) if path else np.zeros((inputs.shape[1], len(labels)))
    for step in range(context.resumed_step + 1, spec.steps + 1):
        batch = np.random.default_rng([spec.seed, step]).integers(len(train), size=32)
        errors = softmax(inputs[batch] @ weights, axis=1) - np.eye(len(labels))[gold[batch]]
        weights -= spec.lr * inputs[batch].T @ errors
        if context.checkpoint_due():
            context.save_checkpoint(step, lambda file, saved=weights: np.savetxt(file, saved))
    chances = zip(test, softmax(unseen @ weights, axis=1), strict=True)
    scores = [Score(each.id, 0, each.label, str(labels[own.argmax()]), own.max()) for each, own in chances]
    context.add_scores(scores)
    context.add_metrics("test", {"accuracy": np.mean([score.labels == score.predicted for score in scores])})
