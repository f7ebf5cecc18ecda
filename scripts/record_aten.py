"""Record what real Caffe2 gives for `tests/ops/aten/rows.py`. Run it with torch 1.10.2, from the project's root."""

import runpy

import numpy as np
from caffe2.python import core, workspace

table = runpy.run_path("tests/ops/aten/rows.py")
recorded = []
for operator, inputs, count, arguments in table["ROWS"]:
    for name in inputs:  # afresh, because the normalizations overwrite their running statistics
        workspace.FeedBlob(name, table["BLOBS"][name])
    outputs = [f"y{i}" for i in range(count)]
    workspace.RunOperatorOnce(core.CreateOperator("ATen", inputs, outputs, operator=operator, **arguments))
    recorded += map(workspace.FetchBlob, outputs)
np.savez_compressed("tests/ops/aten/outputs.npz", *recorded)
