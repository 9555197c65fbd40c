"""Running the application, on a Ray of our own or on one that exists."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray import serve

from sayso.cluster.application import build
from sayso.cluster.settings import ClusterSettings
from sayso.errors import SaysoError
from sayso.runtimes.machine import default_threads

_NAME = "sayso"


@contextmanager
def running(settings: ClusterSettings, address: str | None, port: int) -> Iterator[None]:
    """Unless the settings give the threads, replicas divide the cluster's CPUs between them."""
    _connect(settings, address)
    try:
        if "threads" not in settings.model_fields_set:
            settings = settings.model_copy(update={"threads": _share(settings.most_replicas)})
        serve.start(http_options={"host": settings.host, "port": port, "keep_alive_timeout_s": 75})
        try:
            serve.run(build(settings.model_dump()), name=_NAME)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise SaysoError(f"The replicas did not start: {cause}") from error
        yield
    finally:
        serve.delete(_NAME)
        ray.shutdown()


def _connect(settings: ClusterSettings, address: str | None) -> None:
    if address is None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        # Three of these, which are 5 s by default, can pass while a busy machine imports Ray.
        os.environ.setdefault("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "20")
        ray.init(
            "local",
            num_cpus=max(default_threads(), settings.most_replicas * settings.threads),
            include_dashboard=False,
            object_store_memory=256 << 20,  # only large bodies pass through it
            _node_ip_address="127.0.0.1",
        )
        return
    try:
        ray.init(address)
    except (ConnectionError, ValueError) as error:
        raise SaysoError(f"Cannot join the Ray cluster at {address}: {error}") from error


def _share(replicas: int) -> int:
    sizes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    return max(1, min([*filter(None, sizes), sum(sizes) // replicas]))
