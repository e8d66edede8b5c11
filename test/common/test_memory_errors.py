from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

from cmnet_ros.common.memory_errors import is_out_of_memory
from cmnet_ros.engine.cpu.backend import create_onnx_session
from cmnet_ros.errors import InputError

# Exceeds the address space, so the allocation fails even if the kernel overcommits.
SIZE = 2**58


def allocate_in_onnx_runtime():
    graph = helper.make_graph(
        [helper.make_node('ConstantOfShape', ['shape'], ['zeros'])],
        'allocate',
        [helper.make_tensor_value_info('shape', TensorProto.INT64, [1])],
        [helper.make_tensor_value_info('zeros', TensorProto.FLOAT, None)],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid('', 17)])
    create_onnx_session(model.SerializeToString(), 1).run(None, {'shape': np.array([SIZE])})


def catch_error(operation):
    with pytest.raises(Exception, match=r'.') as raised:
        operation()
    return raised.value


@pytest.mark.parametrize(
    'allocate',
    [
        lambda: np.empty(SIZE),
        lambda: cv2.resize(np.zeros((1, 1), np.uint8), (2**29, 2**29)),
        lambda: torch.empty(SIZE),
        lambda: av.error.err_check(-12),
        allocate_in_onnx_runtime,
    ],
    ids=['NumPy', 'OpenCV', 'PyTorch', 'PyAV', 'ONNX Runtime'],
)
def test_failed_allocation_is_recognized_directly_and_as_a_cause(allocate, capfd):
    wrapper = InputError('the file is corrupt')
    wrapper.__cause__ = catch_error(allocate)
    assert is_out_of_memory(wrapper.__cause__)
    assert is_out_of_memory(wrapper)
    assert capfd.readouterr().err == ''


def test_other_errors_and_file_names_are_not_mistaken_for_it():
    assert not is_out_of_memory(catch_error(lambda: cv2.resize(np.zeros((1, 1)), (0, 0))))
    assert not is_out_of_memory(catch_error(Path('out of memory.png').read_bytes))
    assert not is_out_of_memory(catch_error(lambda: av.open('out of memory.mp4')))
    assert not is_out_of_memory(InputError('out of memory.png: is empty'))
