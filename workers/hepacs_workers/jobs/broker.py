"""The broker. Its one message means "claim the next job" and holds no data: the queue is in the database."""

import logging
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from kombu.exceptions import KombuError

from hepacs.domain.errors import InputError
from hepacs.settings import Settings
from hepacs.system.durable import make_folder

TASK = "hepacs.claim_next_job"
log = logging.getLogger(__name__)


def celery_app(settings: Settings) -> Celery:
    app = Celery("hepacs", set_as_current=False)
    # Messages are acknowledged early and may be lost: the scheduler sends more for whatever still waits.
    app.conf.update(
        task_ignore_result=True,
        task_publish_retry=False,
        task_time_limit=settings.worker.time_limit_seconds,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_proc_alive_timeout=600,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    if settings.broker_url:
        url = settings.broker_url.get_secret_value()
        if not url.startswith(("redis://", "rediss://", "redis+socket://")):
            raise InputError("broker_url must look like redis://host:6379/0.")
        if url.startswith("rediss://"):
            url = _verifying(url)
        options = {"socket_connect_timeout": 5, "socket_timeout": 10, "socket_keepalive": True}
        app.conf.update(broker_url=url, broker_transport_options=options)
        # A busy worker must not take a message that an idle one could answer.
        app.conf.update(worker_prefetch_multiplier=1, worker_disable_prefetch=True)
    else:
        folder = settings.data_dir / "broker"
        make_folder(folder)
        folders = dict.fromkeys(("data_folder_in", "data_folder_out"), str(folder))
        app.conf.update(
            broker_url="filesystem://localhost",
            broker_transport="hepacs_workers.jobs.transport:Transport",
            broker_transport_options=folders | {"control_folder": str(folder / "control")},
            worker_prefetch_multiplier=0,  # no limit, as nothing would say when there is room again
        )
    return app


def _verifying(url: str) -> str:
    """Left to itself, kombu accepts any certificate."""
    address, _, query = url.partition("?")
    checks = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
    return f"{address}?{urlencode(checks | dict(parse_qsl(query)))}"


def notify_workers(app: Celery, queue: str, *, until_waiting: int | None = None) -> None:
    """Tell one worker of `queue` to look for a job, or send until so many messages wait there.

    The second way, they do not pile up while no worker answers.
    """
    with app.pool.acquire(block=True) as connection:
        try:
            connection.ensure_connection(max_retries=0)
            messages = 1
            if until_waiting is not None:
                messages = until_waiting - connection.default_channel.queue_declare(queue).message_count
            for _ in range(messages):
                app.send_task(TASK, queue=queue, connection=connection, ignore_result=True)
        except (KombuError, OSError, *connection.connection_errors, *connection.channel_errors) as error:
            log.warning("The broker cannot be reached; jobs wait in the database: %s", error)
