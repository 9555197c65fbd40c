"""The Serve application. A config file names it as `sayso.cluster.application:build`."""

from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig

import sayso.limits as limits
from sayso.cluster.ingress import Ingress
from sayso.cluster.replica import Replica
from sayso.cluster.router import PlacementRouter
from sayso.cluster.settings import ClusterSettings

__all__ = ["build"]

# Above the server's own limit, so that a full queue answers 429 and an abort still gets through.
_MOST_ONGOING = 2 * limits.REQUESTS
# A batch of this size has most of a replica's throughput; a larger one mostly adds waiting.
_TARGET_ONGOING = 16
_REPLICAS_PER_INGRESS = 4


def build(args: dict[str, Any]) -> serve.Application:
    settings = ClusterSettings.read(args)
    count: dict[str, Any] = {"num_replicas": settings.replicas}
    if settings.most_replicas > settings.replicas:
        count = {
            "autoscaling_config": {
                "min_replicas": settings.replicas,
                "max_replicas": settings.most_replicas,
                "target_ongoing_requests": _TARGET_ONGOING,
            }
        }
    replicas = serve.deployment(
        Replica,
        **count,
        ray_actor_options={"num_cpus": settings.threads},
        max_ongoing_requests=_MOST_ONGOING,
        request_router_config=RequestRouterConfig(request_router_class=PlacementRouter),
        graceful_shutdown_timeout_s=limits.DRAIN_SECONDS,
        logging_config={"enable_access_log": False},  # sayso writes its own line
    )
    ingress = serve.deployment(
        Ingress,
        num_replicas=-(-settings.most_replicas // _REPLICAS_PER_INGRESS),
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=_MOST_ONGOING * _REPLICAS_PER_INGRESS,
        graceful_shutdown_timeout_s=limits.DRAIN_SECONDS,
        logging_config={"enable_access_log": False},
    )
    return ingress.bind(replicas.bind(settings))
