"""The coordinator's client of the SuperLink. It registers the sites' keys, and takes the place of a ServerApp."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import cast

import httpx
from flwr.app import Message
from flwr.cli.build import build_fab_from_files
from flwr.common.serde import run_from_proto
from flwr.proto.control_pb2 import ListNodesRequest, RegisterNodeRequest, StartRunRequest, UnregisterNodeRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest
from flwr.proto.runtime_pb2 import (
    AcquireTaskRequest,
    PullAppMessagesRequest,
    PullTaskInputRequest,
    SendTaskHeartbeatRequest,
)
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_protobuf_utils import make_pull_object_fn_protobuf
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    ObjectUnavailableError,
    inflate_object_from_contents,
)
from flwr.supercore.interceptors import SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from fedgeom.engines.remote.flower.heartbeat import heartbeats
from fedgeom.engines.remote.flower.messages import pack, unpack

LinkError = httpx.HTTPError

_MESSAGE_LIFETIME = 14 * 24 * 3600
_EMPTY_APP = b"""
[project]
name = "fedgeom"
version = "1.0.0"
description = "Flower wants an app for each run. Nothing loads this one."
license = "Apache-2.0"
[tool.flwr.app]
publisher = "fedgeom"
[tool.flwr.app.components]
serverapp = "unused:app"
clientapp = "unused:app"
"""


@dataclass
class _Upload:
    """An answer that a site has announced, and the objects of it that have arrived."""

    site: str
    answers: str
    """The id of the message that it answers."""
    message_id: str
    missing: list[str]
    arrived: dict[str, bytes] = field(default_factory=dict)

    def complete(self, pull: Callable[[str], bytes]) -> bytes | None:
        """Fetch the missing objects, and return the content, or None if it is Flower's notice of a failure."""
        while self.missing:
            self.arrived[self.missing[-1]] = pull(self.missing[-1])
            self.missing.pop()
        message = cast(Message, inflate_object_from_contents(self.message_id, self.arrived))
        return None if message.has_error() else unpack(message)


class CoordinatorClient:
    """Sends and receives through the SuperLink at `address`, whose certificate `authority` has signed."""

    def __init__(self, address: str, authority: bytes, secret: bytes, closing: ExitStack) -> None:
        """Start a Flower run and take it over, which the SuperLink allows only to the holder of `secret`."""
        self._control = closing.enter_context(ControlHttpClient.from_server_address(address, False, authority, []))
        self._control.StartRun(
            StartRunRequest(fab=Fab(content=build_fab_from_files({"pyproject.toml": _EMPTY_APP})[0]))
        )
        proof = SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
        )
        with RuntimeHttpClient.from_server_address(address, False, authority, [proof]) as runtime:
            token = runtime.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])).token
        self._grid = HttpGrid(address, root_certificates=authority, token=token)
        self._grid._retry_invoker.max_tries = 1  # Or it would wait for a dead SuperLink for ever.
        closing.callback(self._grid.close)
        client = self._grid._runtime_client
        task = client.PullTaskInput(PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = (
            task.task_id,
            task.run.run_id,
            task.context.node_id,
        )
        self._grid.set_run(run_from_proto(task.run))
        closing.enter_context(heartbeats(lambda: client.SendTaskHeartbeat(SendTaskHeartbeatRequest())))
        self._nodes: dict[str, tuple[bytes, int]] = {}
        self._unanswered: dict[str, str] = {}
        """The site of each message that has no answer yet, by the message's id."""
        self._latest: dict[str, str] = {}
        self._uploads: list[_Upload] = []

    def admit(self, keys: Mapping[str, bytes]) -> None:
        """Register these sites with these public keys, and unregister all others, whose uploads are dropped."""
        for site, (key, node) in list(self._nodes.items()):
            if keys.get(site) != key:
                self._control.UnregisterNode(UnregisterNodeRequest(node_id=node))
                del self._nodes[site]
                self._unanswered = {message: to for message, to in self._unanswered.items() if to != site}
                self._uploads = [upload for upload in self._uploads if upload.site != site]
        for site in keys.keys() - self._nodes.keys():
            self._nodes[site] = (
                keys[site],
                self._control.RegisterNode(RegisterNodeRequest(public_key=keys[site])).node_id,
            )

    def connections(self) -> dict[str, str]:
        """Return, for each site that is online, a text that changes whenever it reconnects."""
        nodes = self._control.ListNodes(ListNodesRequest()).nodes_info
        online = {node.node_id: node.last_activated_at for node in nodes if node.status == "online"}
        return {site: f"{node} {online[node]}" for site, (_, node) in self._nodes.items() if node in online}

    def uploading(self) -> set[str]:
        """Return the sites whose answer to their latest message has begun to arrive."""
        return {upload.site for upload in self._uploads if upload.answers == self._latest[upload.site]}

    def send(self, site: str, content: bytes) -> None:
        """Leave a message at the SuperLink for the site to fetch."""
        message = Message(pack(content), self._nodes[site][1], "query", ttl=_MESSAGE_LIFETIME)
        for message_id in self._grid.push_messages([message]):
            self._unanswered[message_id], self._latest[site] = site, message_id

    def receive(self) -> Iterator[tuple[str, bytes | None]]:
        """Yield each answer that is complete by now with its site, or None in place of one that will not come.

        Flower's own `pull_messages` would wait for the slowest upload, and hold back all other answers meanwhile.
        """
        runtime, node, run = self._grid._runtime_client, self._grid.node, self._grid.run.run_id
        if self._unanswered:
            found = runtime.PullMessages(PullAppMessagesRequest(message_ids=list(self._unanswered)))
            for outline, tree in zip(found.messages_list, found.message_object_trees, strict=True):
                if site := self._unanswered.pop(answers := outline.metadata.reply_to_message_id, None):
                    objects = [part.object_id for part in iterate_object_tree(tree)]
                    self._uploads.append(_Upload(site, answers, outline.metadata.message_id, objects))
        pull = make_pull_object_fn_protobuf(runtime.PullObject, node, run)
        for upload in list(self._uploads):
            try:
                content = upload.complete(pull)
                runtime.ConfirmMessageReceived(
                    ConfirmMessageReceivedRequest(node=node, run_id=run, message_object_id=upload.message_id)
                )
            except ObjectUnavailableError:
                continue
            except ObjectPullError:  # The site stopped sending, and Flower has dropped the rest.
                content = None
            self._uploads.remove(upload)
            if content is not None or upload.answers == self._latest[upload.site]:
                yield upload.site, content
