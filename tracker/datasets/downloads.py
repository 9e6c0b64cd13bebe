"""Fetching the catalogue's files through an unsteady connection."""

import logging
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from tracker.errors import BUSY_STATUSES, Unreachable, first_line
from tracker.files import replacing

_TIMEOUTS = (10, 60)
_TRIES_AT_A_BROKEN_BODY = 4
_LONGEST_WAIT_SECONDS = 300

log = logging.getLogger(__name__)


class _SayingRetry(Retry):
    def sleep(self, response: Any = None) -> None:
        if response is not None:
            seconds = self.get_retry_after(response) or self.get_backoff_time()
            log.info("The server answered %d. Trying again in %.0f s.", response.status, seconds)
        super().sleep(response)


def open_session() -> requests.Session:
    """A machine with no internet gives up soon. A server that is busy is waited for, as long as it asks."""
    retries = _SayingRetry(
        total=6,
        connect=2,
        backoff_factor=0.5,
        status_forcelist=BUSY_STATUSES,
        raise_on_status=False,
        retry_after_max=_LONGEST_WAIT_SECONDS,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retries))
    return session


def download(session: requests.Session, url: str, path: Path) -> None:
    log.info("Downloading %s", url)
    # urllib3 tries again only until a response has begun.
    for tries_left in reversed(range(_TRIES_AT_A_BROKEN_BODY)):
        has_begun = False
        try:
            with session.get(url, stream=True, timeout=_TIMEOUTS) as response:
                response.raise_for_status()
                has_begun = True
                with replacing(path) as draft, draft.open("wb") as file:
                    file.writelines(response.iter_content(1 << 20))
            return
        except requests.RequestException as error:
            if not (has_begun and tries_left):
                cause = "no connection" if isinstance(error, requests.ConnectionError) else first_line(error)
                raise Unreachable(f"Cannot download {url} ({cause}).") from None
