"""The Celery app that `bookdim worker` runs. Redis redelivers the task of a worker that has died."""

import time
from typing import Any

from celery import bootsteps
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

from bookdim_pipeline.defs.executors import REDIS_VARIABLE, get_cluster_url

LEASE_SECONDS = 30
RENEW_SECONDS = 3


class LeaseRenewer(bootsteps.StartStopStep):
    """Renews the visibility timeout of this worker's tasks, so that they are not redelivered."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        channel = consumer.task_consumer.channel
        self.timer = consumer.timer.call_repeatedly(RENEW_SECONDS, _renew_leases, (channel,))

    def stop(self, consumer: Any) -> None:
        self.timer.cancel()


def _renew_leases(channel: Any) -> None:
    if lease_times := dict.fromkeys(channel.qos._delivered, time.time()):
        with channel.conn_or_acquire() as client:  # the channel's default client is polling
            client.zadd(channel.qos.unacked_index_key, lease_times, xx=True)
    channel.qos.restore_visible(interval=1)


app = make_app(
    {"broker": get_cluster_url(REDIS_VARIABLE), "backend": get_cluster_url(REDIS_VARIABLE)}
)
app.conf.update(
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    broker_transport_options={"visibility_timeout": LEASE_SECONDS},
)
app.steps["consumer"].add(LeaseRenewer)
create_task(app)
