"""Celery on Redis. A message holds only a run's id and is only a wake-up call: losing or repeating one is harmless."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from celery import Celery
from celery.loaders.app import AppLoader
from kombu.exceptions import KombuError
from redis.exceptions import AuthenticationError, RedisError

from tracker.errors import Unreachable, first_line, redact
from tracker.settings import Settings

EXECUTE_TASK = "tracker.execute"
_SOCKET_SECONDS = 1.5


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
        self.app = _OwnCelery(self._url)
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
            broker_transport_options={
                "visibility_timeout": max(1, round(settings.lease_seconds)),
                "socket_connect_timeout": _SOCKET_SECONDS,
                "socket_timeout": _SOCKET_SECONDS,
                "socket_keepalive": True,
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
            raise Unreachable(f"Cannot reach the broker at {redact(self._url)}: {cause}.") from None
        finally:
            connection.collect()


def celery_queue(queue: str) -> str:
    return f"tracker.{queue}"
