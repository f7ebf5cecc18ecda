"""`caffe2.python.caffe_translator`. As a program, it writes a Caffe model as an init net and a predict net."""

import argparse
from importlib import import_module
from pathlib import Path

from google.protobuf import text_format

from c2jax.build.caffe.layers import *  # noqa: F403
from c2jax.build.caffe.models import ConvertTensorProtosToInitNet, TranslateModel, TranslatorRegistry  # noqa: F401
from c2jax.build.caffe.parts import AddArgument, BaseTranslate  # noqa: F401
from c2jax.build.caffe.windows import *  # noqa: F403


def _main() -> None:
    parser = argparse.ArgumentParser(description="Write a trained Caffe model as two Caffe2 nets.")
    parser.add_argument("prototext", type=Path)
    parser.add_argument("caffemodel", type=Path)
    parser.add_argument("--init_net", type=Path, default="init_net.pb")
    parser.add_argument("--predict_net", type=Path, default="predict_net.pb")
    parser.add_argument("--remove_legacy_pad", action="store_true", help="pad for the input's size alone")
    parser.add_argument("--input_dims", type=int, nargs="+", help="the input's shape, if the prototext lacks it")
    args = parser.parse_args()
    as_text = args.predict_net.with_suffix(".pbtxt")
    files = [args.prototext, args.caffemodel, args.init_net, *{args.predict_net, as_text}]
    if len({file.resolve() for file in files}) < len(files):
        parser.error(f"the files must all differ, and {as_text} is written too")
    message = import_module("caffe.proto.caffe_pb2").NetParameter
    net, parameters = TranslateModel(
        text_format.Merge(args.prototext.read_text("utf-8"), message()),
        message.FromString(args.caffemodel.read_bytes()),
        is_test=True,
        remove_legacy_pad=args.remove_legacy_pad,
        input_dims=args.input_dims,
    )
    net.external_input.extend([net.op[0].input[0], *(each.name for each in parameters.protos)])
    net.external_output.append(net.op[-1].output[0])
    args.predict_net.write_bytes(net.SerializeToString())
    as_text.write_text(str(net), "utf-8")
    args.init_net.write_bytes(ConvertTensorProtosToInitNet(parameters, net.external_input[0]).SerializeToString())


if __name__ == "__main__":
    _main()
