"""A note before a checkpoint's record and a checksum after it, as two fields that BlobProto does not define.

Caffe2 skips unknown fields. Either field shows that the record has a checksum, so damage to one cannot make it
pass for a record that never had one.
"""

import re
import zlib

from google.protobuf.wrappers_pb2 import BytesValue

_NAME = b"c2jax"
_NOTE_TAG, _CHECKSUM_TAG = b"\xc2\x3e", b"\xca\x3e"  # of the bytes fields 1000 and 1001
_NOTE = re.compile(re.escape(_NOTE_TAG) + rb"[\x80-\xff]*[\x00-\x7f]" + _NAME + rb":([^\n]*)\n")
_TRAILER_SIZE = len(_CHECKSUM_TAG) + 1 + 4 + len(_NAME)


def with_checksum(key: bytes, value: bytes, note: str) -> bytes:
    """A record's value, with a note of one line and a checksum of the key, the note and the value."""
    head = _field(_NOTE_TAG, b"%s:%s\n" % (_NAME, note.encode()))
    return b"".join([head, value, _trailer(key, head, value)])


def verify_checksum(key: bytes, value: bytes) -> str | None:
    """A record's note, or None if it never had a checksum. Damage raises a `ValueError`."""
    note, trailer = _NOTE.match(value), value[-_TRAILER_SIZE:]
    if not note and not (trailer.startswith(_CHECKSUM_TAG) and trailer.endswith(_NAME)):
        return None
    if not note or trailer != _trailer(key, memoryview(value)[:-_TRAILER_SIZE]):
        raise ValueError(
            "it fails its checksum. Restore the file from a copy or, if you edited the record on purpose, "
            "call DiscardUnknownFields() on its BlobProto"
        )
    return note[1].decode()


def _trailer(*parts: bytes | memoryview) -> bytes:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return _field(_CHECKSUM_TAG, checksum.to_bytes(4, "little") + _NAME)


def _field(tag: bytes, content: bytes) -> bytes:
    return tag + BytesValue(value=content).SerializeToString()[1:]
