"""Asking the Hugging Face hub, and saying what its answer means."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tracker.errors import BUSY_STATUSES, first_line

_HUB_SECONDS = 5


class HubBusy(Exception):
    pass


class Trouble(NamedTuple):
    cause: str
    # The hub is there and may answer in a moment, so its client's own retries are worth waiting for.
    may_pass: bool
    advice: str = ""


def hub_commit(repository: str) -> str:
    """The commit that `main` is at. Asks once, where the hub's own downloads would retry for half a minute."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    return str(get_hf_file_metadata(hf_hub_url(repository, "config.json"), timeout=_HUB_SECONDS).commit_hash)


def trouble_of(error: BaseException) -> Trouble:
    """The hub's client and transformers both wrap the response that they failed on."""
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    statuses = (getattr(getattr(each, "response", None), "status_code", None) for each in causes)
    if not (status := next(filter(None, statuses), None)):
        is_slow = any(type(each).__name__ in ("ReadTimeout", "RemoteProtocolError") for each in causes)
        return Trouble(first_line(error)[:120].rstrip("."), is_slow)
    return _trouble_with(status)


@contextmanager
def refusing_gaps() -> Iterator[None]:
    """Raise HubBusy if the hub stayed too busy for a file. transformers would take that for one that is missing."""
    from huggingface_hub import get_session

    statuses: dict[str, int] = {}

    def note(response: Any) -> None:
        if "/resolve/" in response.url.path:
            statuses[response.url.path] = response.status_code

    hooks = get_session().event_hooks["response"]
    hooks.append(note)
    try:
        yield
    finally:
        hooks.remove(note)
        for path, status in statuses.items():
            if status in BUSY_STATUSES:
                cause, _, advice = _trouble_with(status)
                raise HubBusy(f"the Hugging Face hub does not give {path.rpartition('/')[2]} ({cause}).{advice}")


def _trouble_with(status: int) -> Trouble:
    if status in BUSY_STATUSES:
        limit = " Its limit is higher with HF_TOKEN set." if status == 429 else ""
        return Trouble(f"it answered {status}", True, f" It is busy, so try again later.{limit}")
    return Trouble(f"it answered {status}", False, _advice_on_access() if status in (401, 403, 404) else "")


def _advice_on_access() -> str:
    from huggingface_hub import get_token

    if get_token():
        return " Check its name, that HF_TOKEN is valid and may read it, and that any terms on its page are accepted."
    return " If it is private or gated, set HF_TOKEN to a token that may read it, where you submit and on each worker."
