"""A site's client of the SuperLink. It takes the place of a SuperNode, and only ever connects outwards."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, TypeVar

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree, no_object_id_recompute
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    ObjectPushError,
    pull_and_inflate_object_from_tree,
    push_objects,
)
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedgeom.engines.remote.flower.heartbeat import heartbeats
from fedgeom.engines.remote.flower.messages import pack, unpack

Sent = TypeVar("Sent")
Received = TypeVar("Received")

_TIMEOUT = httpx.Timeout(170, connect=30)
"""On a slow line, every call queues behind the chunks in flight. Flower drops an upload that stalls for 180 s."""
_CHUNK_TRIES = 5


class CutOffError(Exception):
    """The connection failed or was lost, for one of four causes."""

    def __init__(self, cause: Literal["certificate", "clock", "key", "network"], detail: str = "") -> None:
        super().__init__(detail)
        self.cause = cause


class _PatientFleetClient(FleetHttpClient):
    def _unary_unary(self, **call: Any) -> Any:
        call["timeout"] = _TIMEOUT  # Flower's own are 30 s, and 5 s for a heartbeat.
        return super()._unary_unary(**call)


def _retried(call: Callable[[Sent], Received]) -> Callable[[Sent], Received]:
    """Return a call that is repeated if the line breaks, so that one lost chunk does not cost the whole message."""

    def retrying(request: Sent) -> Received:
        for _ in range(_CHUNK_TRIES - 1):
            with suppress(httpx.NetworkError, httpx.RemoteProtocolError):
                return call(request)
        return call(request)

    return retrying


class SiteClient:
    """One connection of a site, on which it fetches messages and answers them."""

    def __init__(self, client: FleetHttpClient, node: Node) -> None:
        self._client, self._node = client, node
        self._latest: Message | None = None

    def receive(self) -> bytes | None:
        """Return the newest waiting message, or None. Older ones are dropped, since the run has moved past them."""
        self._latest = None
        while (waiting := self._client.PullMessages(PullMessagesRequest(node=self._node))).messages_list:
            run, tree = waiting.messages_list[0].metadata.run_id, waiting.message_object_trees[0]
            self._latest = pull_and_inflate_object_from_tree(
                tree,
                calls.make_pull_object_fn_protobuf(_retried(self._client.PullObject), self._node, run),
                calls.make_confirm_message_received_fn_protobuf(self._client.ConfirmMessageReceived, self._node, run),
                return_type=Message,
            )
            self._latest.metadata.__dict__["_message_id"] = tree.object_id
        return None if self._latest is None else unpack(self._latest)

    def answer(self, content: bytes) -> None:
        """Send the answer to the message that `receive` returned last."""
        assert self._latest is not None
        reply = Message(pack(content), reply_to=self._latest)
        reply.metadata.__dict__["_message_id"] = reply.object_id
        with no_object_id_recompute():
            outline = message_to_proto(remove_content_from_message(reply))
            request = PushMessagesRequest(
                node=self._node, messages_list=[outline], message_object_trees=[get_object_tree(reply)]
            )
            taken = self._client.PushMessages(request)
            push = calls.make_push_object_fn_protobuf(
                _retried(self._client.PushObject), self._node, reply.metadata.run_id, taken.session_id
            )
            push_objects(get_all_nested_objects(reply), push, object_ids_to_push=set(taken.objects_to_push))


@contextmanager
def connected(address: str, authority: bytes, key: EllipticCurvePrivateKey) -> Iterator[SiteClient]:
    """Connect with the site's key for the length of the block. Any fault ends the connection with a `CutOffError`.

    The coordinator sends its message again on the next connection.
    """
    public, interval, node = key.public_key(), HEARTBEAT_MIN_INTERVAL, None
    with _PatientFleetClient.from_server_address(
        address, False, authority, [NodeAuthHttpInterceptor(key, public)]
    ) as client:
        try:
            activation = ActivateNodeRequest(public_key=public_key_to_bytes(public), heartbeat_interval=interval)
            node = Node(node_id=client.ActivateNode(activation).node_id)
            alive = SendNodeHeartbeatRequest(node=node, heartbeat_interval=interval)
            with heartbeats(lambda: client.SendNodeHeartbeat(alive)):
                yield SiteClient(client, node)
        except (httpx.HTTPError, ObjectPullError, ObjectPushError) as error:
            raise _explained(error, activating=node is None) from None
        finally:
            with suppress(httpx.HTTPError):
                if node is not None:
                    client.DeactivateNode(DeactivateNodeRequest(node_id=node.node_id))


def _explained(error: Exception, activating: bool) -> CutOffError:
    if not isinstance(error, httpx.HTTPStatusError):
        return CutOffError("certificate" if "CERTIFICATE_VERIFY_FAILED" in str(error) else "network", str(error))
    if activating and error.response.status_code == httpx.codes.UNAUTHORIZED:
        return CutOffError("clock")  # Here only the signature is checked, and the time in it.
    return CutOffError(
        "key" if activating and error.response.is_client_error else "network", f"status {error.response.status_code}"
    )
