"""The choice of executor: in process, one process for each GPU, or Celery workers."""

import os

import dagster as dg

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.embedding import gpus
from bookdim_pipeline.settings.model import Settings

REDIS_VARIABLE = "BOOKDIM_REDIS_URL"
POSTGRES_VARIABLE = "BOOKDIM_POSTGRES_URL"


def uses_embedding_fanout(settings: Settings) -> bool:
    return settings.cluster or (settings.device != "cpu" and len(gpus.list_usable_gpu_ids()) > 1)


def get_cluster_url(variable: str) -> str:
    if not os.environ.get(variable):
        raise BookdimError(
            f"A cluster needs {variable} in the environment. See docs/operations.md."
        )
    return os.environ[variable]


def choose_executor(settings: Settings) -> dg.ExecutorDefinition:
    if settings.cluster:
        try:
            from dagster_celery import celery_executor
        except ImportError:
            raise BookdimError('A cluster needs its extra: pip install ".[cluster]".') from None
        get_cluster_url(REDIS_VARIABLE)
        # The variable is passed by name, so that its password stays out of the stored run config.
        url = {"env": REDIS_VARIABLE}
        return celery_executor.configured({"broker": url, "backend": url}, "celery")
    if uses_embedding_fanout(settings):
        return dg.multiprocess_executor.configured(
            {"max_concurrent": len(gpus.list_usable_gpu_ids())}, "gpus"
        )
    # Each step is already parallel over all cores, and a process takes seconds to start.
    return dg.in_process_executor
