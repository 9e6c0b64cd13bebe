"""Celery on Redis. A message holds only a run's id and is only a wake-up call: losing or repeating one is harmless."""

import ssl
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from celery import Celery
from celery.loaders.app import AppLoader
from kombu.exceptions import KombuError
from redis.exceptions import AuthenticationError, RedisError

from tracker.errors import Unreachable, UserError, excerpt, first_line, redact, suggest
from tracker.settings import Settings

EXECUTE_TASK = "tracker.execute"
_SOCKET_SECONDS = 1.5


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise ValueError(text)
    return float(text)


def _flag(text: str) -> bool:
    return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}[text.lower()]


def _existing_path(text: str) -> str:
    return str(Path(text).expanduser().resolve(strict=True))


_OPTIONS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("socket_timeout", "socket_connect_timeout", "health_check_interval"), _seconds),
    **dict.fromkeys(("socket_keepalive", "retry_on_timeout", "ssl_check_hostname"), _flag),
    **dict.fromkeys(("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"), _existing_path),
    "ssl_cert_reqs": lambda text: ssl.VerifyMode[f"CERT_{text.upper().removeprefix('CERT_')}"],
}


class _NoConfigModule(AppLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        return None


class _OwnCelery(Celery):  # type: ignore[misc]
    """Deaf to the CELERY_ variables of some other program, which outrank an application's own settings."""

    backend_cls = "disabled"

    def __init__(self, url: str) -> None:
        super().__init__("tracker", loader=_NoConfigModule, set_as_current=False, fixups=[])
        self._url = url

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self._url, **options)

    connection_for_read = connection_for_write


class Broker:
    def __init__(self, settings: Settings) -> None:
        self._url = str(settings.broker_url)
        address, socket_options, tls = _parsed(self._url)
        self.app = _OwnCelery(address)
        self.app.conf.update(
            task_serializer="json",
            accept_content=["json"],
            task_ignore_result=True,
            # Acknowledged on arrival: recovery comes from the database, never from redelivery.
            task_acks_late=False,
            worker_disable_prefetch=True,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            broker_use_ssl=tls,
            broker_transport_options={
                "visibility_timeout": max(1, round(settings.lease_seconds)),
                "socket_connect_timeout": _SOCKET_SECONDS,
                "socket_timeout": _SOCKET_SECONDS,
                "socket_keepalive": True,
                **socket_options,
            },
        )

    def publish(self, queued: Iterable[tuple[int, str]]) -> None:
        """Announce runs, each given with its queue."""
        with self._connected() as connection:
            producer = self.app.amqp.Producer(connection, auto_declare=False)
            for run_id, queue in queued:
                options = {"queue": celery_queue(queue), "retry": False, "ignore_result": True}
                self.app.send_task(EXECUTE_TASK, [run_id], producer=producer, **options)

    def waiting(self, queues: Sequence[str]) -> int:
        """How many messages no worker has taken yet."""
        with self._connected() as connection:
            return sum(connection.default_channel.client.llen(celery_queue(queue)) for queue in queues)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        connection = self.app.connection_for_write(transport_options={"max_retries": 0})
        try:
            # `connect` would sleep and try again, keeping a submit waiting for a call that it can do without.
            connection.ensure_connection(max_retries=0)
            yield connection
            connection.release()
        except (KombuError, RedisError, OSError) as error:
            refused = isinstance(error.__cause__ or error, AuthenticationError)
            cause = "the password was refused" if refused else first_line(error).rstrip(".")
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise UserError(
                    f"The broker at {redact(self._url)} is not trusted: {cause}. Use the host name that its "
                    "certificate is for, and name your own authority with ?ssl_ca_certs=FILE."
                ) from None
            raise Unreachable(f"Cannot reach the broker at {redact(self._url)}: {cause}.") from None
        finally:
            connection.collect()


def _parsed(url: str) -> tuple[str, dict[str, Any], dict[str, Any] | None]:
    """Return the bare address, its socket's options and those of TLS.

    Given the whole URL, Celery would check no certificate, and pass each option to where none is expected.
    """
    address, _, query = url.partition("?")
    is_tls = address.startswith("rediss:")
    options: dict[str, Any] = {}
    for name, text in parse_qsl(query, keep_blank_values=True):
        if name not in _OPTIONS:
            raise UserError(f"TRACKER_BROKER_URL has the unknown option {excerpt(name)}. {suggest(name, _OPTIONS)}")
        if name.startswith("ssl_") and not is_tls:
            raise UserError(f"TRACKER_BROKER_URL has {name}, but no TLS. Begin it with rediss://")
        try:
            options[name] = _OPTIONS[name](text)
        except (ValueError, KeyError, OSError):
            raise UserError(f"In TRACKER_BROKER_URL, {name} cannot be {excerpt(text)}.") from None
    tls = {name: options.pop(name) for name in list(options) if name.startswith("ssl_")}
    verifies = tls.setdefault("ssl_cert_reqs", ssl.CERT_REQUIRED) != ssl.CERT_NONE
    tls["ssl_check_hostname"] = verifies and tls.get("ssl_check_hostname", True)
    return address, options, tls if is_tls else None


def celery_queue(queue: str) -> str:
    return f"tracker.{queue}"
