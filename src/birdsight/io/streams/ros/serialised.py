"""Cyclone DDS's C calls for messages that stay CDR bytes, which its Python binding leaves out.

The binding's own topics announce an XTypes description of their type. Older Fast DDS cannot read one, and others refuse
a type whose fields are named otherwise. These topics announce only the type's name, as Humble's do.
"""

import ctypes as ct
import sys
from typing import Any

from cyclonedds.core import Entity
from cyclonedds.internal import DDS, dds_c_t
from cyclonedds.topic import Topic

# Cyclone checks that a message begins as its type does. This type is one octet: DDS_OP_ADR | 1BY, 0, DDS_OP_RTS.
OPERATIONS = (ct.c_uint32 * 3)(0x01010000, 0, 0)
ANY_STATE, DATA = 0, 2  # a mask, and a kind of sample


class _Descriptor(ct.Structure):
    """dds_topic_descriptor_t"""

    _fields_ = (
        *((name, ct.c_uint32) for name in ("size", "align", "flags", "key_count")),
        ("type_name", ct.c_char_p),
        ("keys", ct.c_void_p),
        ("operation_count", ct.c_uint32),
        ("operations", ct.POINTER(ct.c_uint32)),
        ("meta", ct.c_char_p),
        ("xtypes", ct.c_void_p * 5),
    )


class _Buffer(ct.Structure):
    """ddsrt_iovec_t"""

    _fields_ = (("start", ct.c_char_p), ("size", ct.c_size_t))[:: -1 if sys.platform == "win32" else 1]


def _function(name: str, result: Any, *arguments: Any, sends: bool = False) -> Any:
    """The quick ones keep the GIL: to get it back from a busy map takes 5 ms each time."""
    return (ct.CFUNCTYPE if sends else ct.PYFUNCTYPE)(result, *arguments)((name, DDS._dll_handle))


_POINTER, _ENTITY, _SIZE = ct.c_void_p, ct.c_int32, ct.c_size_t
_create_topic = _function("dds_create_topic", _ENTITY, _ENTITY, _POINTER, ct.c_char_p, _POINTER, _POINTER)
_take = _function("dds_takecdr", ct.c_int32, _ENTITY, _POINTER, ct.c_uint32, _POINTER, ct.c_uint32)
_write = _function("dds_writecdr", ct.c_int32, _ENTITY, _POINTER, sends=True)
_type_of = _function("dds_get_entity_sertype", ct.c_int32, _ENTITY, _POINTER)
_from_bytes = _function("ddsi_serdata_from_ser_iov", _POINTER, _POINTER, ct.c_int, _SIZE, _POINTER, _SIZE)
_to_bytes = _function("ddsi_serdata_to_ser", None, _POINTER, _SIZE, _SIZE, _POINTER)
_size = _function("ddsi_serdata_size", ct.c_uint32, _POINTER)
_release = _function("ddsi_serdata_unref", None, _POINTER)


class SerialisedTopic(Topic[Any]):
    def __init__(self, participant: Any, name: str, type_name: str) -> None:
        descriptor = _Descriptor(1, 1, 0, 0, type_name.encode(), None, 2, OPERATIONS, b"")
        Entity.__init__(self, _create_topic(participant._ref, ct.byref(descriptor), name.encode(), None, None))
        self.data_type, self._keepalive_entities = bytes, [participant]


def take(reader: Any, most: int) -> list[tuple[bytes, int, int]]:
    """Each message, its writer, and that machine's time of sending in nanoseconds."""
    samples, infos, taken = (_POINTER * most)(), (dds_c_t.sample_info * most)(), []
    for index in range(_take(reader._ref, samples, most, infos, ANY_STATE)):
        if (info := infos[index]).valid_data:
            size = _size(samples[index])
            _to_bytes(samples[index], 0, size, content := ct.create_string_buffer(size))
            taken.append((content.raw, info.publication_handle, info.source_timestamp))
        _release(samples[index])
    return taken


def write(writer: Any, content: bytes) -> None:
    """A message is dropped if a reader is too far behind."""
    content += bytes(-len(content) % 4)
    _type_of(writer._ref, ct.byref(kind := _POINTER()))
    if sample := _from_bytes(kind, DATA, 1, ct.byref(_Buffer(start=content, size=len(content))), len(content)):
        _write(writer._ref, sample)
