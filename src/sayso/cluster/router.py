"""Hands Ray Serve our order of replicas."""

from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

from sayso.cluster.placement import rank


class PlacementRouter(RequestRouter):  # type: ignore[misc]
    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest
    ) -> list[list[RunningReplica]]:
        """Serve takes the first that answers and has room, and otherwise asks again."""
        pending_request.routing_context.should_backoff = True
        replicas = {replica.replica_id.unique_id: replica for replica in candidate_replicas}
        loads = {
            id: self.replica_queue_len_cache.get(replica.replica_id) or 0
            for id, replica in replicas.items()
        }
        return [[replicas[id]] for id in rank(pending_request.args[0], loads)]
