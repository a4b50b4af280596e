"""Bytes in Flower's messages."""

from flwr.app import Array, ArrayRecord, Message, RecordDict

_NAME = "fedgeom"


def packed(content: bytes) -> RecordDict:
    """As an array, which Flower sends in chunks of 5 MB."""
    return RecordDict({_NAME: ArrayRecord({_NAME: Array("uint8", (len(content),), "safetensors", content)})})


def unpacked(message: Message) -> bytes:
    """Empty if it holds anything else."""
    record = message.content.array_records.get(_NAME) if message.has_content() else None
    return record[_NAME].data if record and _NAME in record else b""
