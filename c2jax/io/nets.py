"""NetDef files, binary or text, told apart by their content."""

import io
import os
import re
from pathlib import Path

from google.protobuf import text_format, unknown_fields
from google.protobuf.message import DecodeError

from c2jax import limits
from c2jax.errors import FormatError
from c2jax.proto import NetDef

Source = str | os.PathLike[str] | bytes

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")  # each operator of a binary net starts with one: 0x12
_OLD_DEVICE_ID = re.compile(r"""("(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)|\bcuda_gpu_id\b""")
_FOREIGN = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository",
    rb"\s*<(!doctype|html|\?xml)": "a web page. Download the raw file instead",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text. Save it as UTF-8",
    rb"PK\x03\x04|\x1f\x8b": "an archive. Unpack it first",
    rb"\x08[\x01-\x20]\x12": "an ONNX model, not a Caffe2 net. Open it with ONNX Runtime",
    rb"\x93NUMPY": "a NumPy array, not a net",
    rb"(?s:.{0,4096}?)^layers?\s*:?\s*\{": "a net for the first Caffe, not for Caffe2. Convert it first",
    rb"(?s:.{0,4096}?)^(network|execution_step)\s*:?\s*\{": "a PlanDef, not a NetDef. Use one of its networks",
}


def load_net(source: Source) -> NetDef:
    """Read a NetDef from a path or from bytes, in binary or text form, whatever the file's extension."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source), "The net's data")
    path = Path(source)
    if path.is_dir():
        raise FormatError(f"{path} is a folder. Name a file in it, or use load_model.")
    data = path.read_bytes()
    if not data and path.suffix.lower().endswith("txt"):
        return NetDef()  # people write an init net with nothing to do this way
    return _parse(data, str(path))


def _parse(data: bytes, name: str) -> NetDef:
    if not data:
        raise FormatError(f"{name} is empty. Download or copy it again.")
    try:
        return readable(NetDef.FromString(data)) if _CONTROL_BYTE.search(data) else _text(data)
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        if isinstance(error, RecursionError) or "MaxDepth" in str(error):
            raise FormatError(f"{name} has {limits.TOO_DEEP}.") from None
        for pattern, what in _FOREIGN.items():
            if re.match(pattern, data, re.IGNORECASE | re.MULTILINE):
                raise FormatError(f"{name} is {what}.") from None
        cure = "Save it as UTF-8" if isinstance(error, UnicodeDecodeError) else "It may be cut short: fetch it again"
        raise FormatError(f"{name} is not a whole Caffe2 NetDef ({str(error)[:200]}). {cure}.") from None


def _text(data: bytes) -> NetDef:
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()  # a comment must end at any kind of line end
    if "cuda_gpu_id" in text:
        text = _OLD_DEVICE_ID.sub(lambda match: match[1] or "device_id", text)
    return _checked(text_format.Parse(text, NetDef()))


def readable(net: NetDef) -> NetDef:
    """A net that was parsed from binary, with all its names as text. Damage raises a `DecodeError`."""
    _spell_out_names(_checked(net))
    return net


def _spell_out_names(net: NetDef) -> None:
    """Protobuf gives a name that is not UTF-8 as bytes, and then refuses to take it back."""
    if net.name:
        net.name = spelt(net.name)
    for names in [net.external_input, net.external_output, *(each for op in net.op for each in (op.input, op.output))]:
        if bytes in map(type, names):
            names[:] = [spelt(name) for name in names]
    if bytes in {type(op.type) for op in net.op}:
        raise DecodeError("an operator's type is not text")
    for argument in (argument for op in net.op for argument in op.arg):
        if isinstance(argument.name, bytes):
            argument.name = spelt(argument.name)
        for subnet in [argument.n] if argument.HasField("n") else argument.nets:
            _spell_out_names(subnet)


def spelt(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _checked(net: NetDef) -> NetDef:
    """Other messages often parse as a NetDef too, into unknown fields and operators without a type."""
    if not all(op.type for op in net.op):
        raise DecodeError("an operator has no type")
    if not net.op and len(unknown_fields.UnknownFieldSet(net)):
        raise DecodeError("it holds another kind of message")
    return net
