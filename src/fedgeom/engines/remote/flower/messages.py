"""Our encoded messages as the content of Flower's. Both clients use this."""

from flwr.app import Array, ArrayRecord, Message, RecordDict

_NAME = "fedgeom"


def pack(content: bytes) -> RecordDict:
    """Return the bytes as an array record, which Flower sends in chunks."""
    return RecordDict({_NAME: ArrayRecord({_NAME: Array("uint8", (len(content),), "safetensors", content)})})


def unpack(message: Message) -> bytes:
    """Return the bytes that `pack` put in a message, or no bytes if it holds anything else."""
    record = message.content.array_records.get(_NAME) if message.has_content() else None
    return record[_NAME].data if record and _NAME in record else b""
