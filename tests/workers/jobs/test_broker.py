import threading
from contextlib import nullcontext

import pytest

from hepacs.settings import Settings
from hepacs_workers.jobs.broker import celery_app, notify_workers
from tests.support.servers import Redis, self_signed


def waiting(app):
    with app.connection_for_read() as connection:
        return connection.default_channel.queue_declare("gpu").message_count


@pytest.mark.parametrize("broker", ["embedded", "redis"])
def test_messages_do_not_pile_up_while_no_worker_answers(tmp_path, broker):
    with Redis(tmp_path / "redis") if broker == "redis" else nullcontext() as redis:
        app = celery_app(Settings(data_dir=tmp_path, broker_url=redis and redis.url))
        for _ in range(5):
            notify_workers(app, "gpu", until_waiting=3)
        assert waiting(app) == 3
        notify_workers(app, "gpu")
        assert waiting(app) == 4


def test_a_broker_that_is_away_is_named_and_is_used_again_when_it_is_back(tmp_path, caplog):
    with Redis(tmp_path / "redis") as redis:
        app = celery_app(Settings(data_dir=tmp_path, broker_url=redis.url))
        notify_workers(app, "gpu")
        redis.kill()
        notify_workers(app, "gpu")
        assert "The broker cannot be reached" in caplog.text
        redis.start()
        notify_workers(app, "gpu", until_waiting=2)
        assert waiting(app) == 2


def test_the_embedded_broker_notifies_its_worker(tmp_path):
    app, taken = celery_app(Settings(data_dir=tmp_path)), []
    with app.connection_for_read() as connection:
        queue = connection.default_channel.queue_declare("gpu").queue
        connection.default_channel.basic_consume(queue, True, taken.append, "worker")
        threading.Timer(0.1, notify_workers, (app, "gpu")).start()
        while not taken:
            connection.drain_events(timeout=3600)  # only the named pipe can end this in time
    assert len(taken) == 1


@pytest.mark.parametrize(
    ("address", "trusted", "cause"),
    [("127.0.0.1", True, None), ("127.0.0.1", False, "self-signed"), ("127.0.0.2", True, "mismatch")],
)
def test_redis_s_certificate_and_its_name_are_verified(tmp_path, caplog, address, trusted, cause):
    certificate = self_signed(tmp_path / "redis.pem", address=address)
    with Redis(tmp_path, certificate) as redis:
        url = redis.url + f"?ssl_ca_certs={certificate}" * trusted
        notify_workers(app := celery_app(Settings(data_dir=tmp_path, broker_url=url)), "gpu")
        assert cause in caplog.text if cause else waiting(app) == 1
