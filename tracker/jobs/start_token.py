"""The option that says whether a decoder's text begins with a start token."""

from typing import Annotated

from pydantic import Field

from tracker.jobs.spec import Submission
from tracker.models.pinning import is_encoder

# Once settled, None leaves a text as the tokenizer gives it.
StartToken = Annotated[
    bool | None,
    Field(
        description="Begin a decoder's text with its BOS or EOS token. On by default; lm-evaluation-harness adds none."
    ),
]


def settled_start_token(submission: Submission, model_name: str, asked: bool | None) -> bool | None:
    model, config = submission.model(model_name)
    if not is_encoder(config):
        return asked is not False
    if asked is not None:
        submission.say(f"{model.name} is no decoder, so its runs leave out --{'' if asked else 'no-'}start-token.")
    return None
