"""A traced model as ONNX, tried in onnxruntime before anyone relies on it."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxscript import opset18 as op
from torch import Tensor, nn

from steadfed_core.errors import InputError

INPUT, OUTPUT = "inputs", "scores"

_OPSET = 18
_TOLERANCE = 1e-3  # of the largest score
_ADVICE = "Export to a .pt2 file, or use `steadfed predict`."


def to_onnx(module: nn.Module, trial: Tensor, metadata: Mapping[str, str]) -> bytes:
    """`trial` is a batch of more than two rows, on which the file must give the module's scores."""
    try:
        with _quietly():
            program = torch.onnx.export(
                module,
                (trial[:2],),
                dynamo=True,
                dynamic_shapes=[{0: "rows"}],
                input_names=[INPUT],
                output_names=[OUTPUT],
                opset_version=_OPSET,
                custom_translation_table={torch.ops.aten.asinh.default: _asinh},
                verbose=False,
            )
        assert program is not None
        program.model.metadata_props.update(metadata)
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # they quote this machine's files
        content: bytes = program.model_proto.SerializeToString()
    except Exception as error:
        raise InputError(f"this model cannot be written as ONNX: {_cause(error)}. {_ADVICE}") from None
    _try_out(content, module, trial)
    return content


def _asinh(self: Any) -> Any:
    """onnxruntime has its own only for float32."""
    size, one = op.Abs(self), op.CastLike(1.0, self)
    return op.Mul(op.Sign(self), op.Log(op.Add(size, op.Sqrt(op.Add(op.Mul(size, size), one)))))


def _try_out(content: bytes, module: nn.Module, trial: Tensor) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        (found,) = session.run(None, {INPUT: trial.cpu().numpy()})
    except Exception as error:
        raise InputError(f"onnxruntime cannot run this model: {_cause(error)}. {_ADVICE}") from None
    wanted = module(trial).cpu().numpy()
    slack = _TOLERANCE * np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)).max()
    if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=0, atol=slack, equal_nan=True):
        raise InputError(f"as ONNX, this model would give other scores than it does in PyTorch. {_ADVICE}")


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on its own workings, such as that torchvision is not installed."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
