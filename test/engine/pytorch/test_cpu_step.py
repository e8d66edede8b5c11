import numpy as np
import torch

from cmnet_ros import Enhancer
from cmnet_ros.engine.temporal_filter import TemporalFilterStep


def test_thread_count_is_set_for_inference_and_then_restored(monkeypatch):
    initial_count = torch.get_num_threads()
    observed_counts = set()
    forward = TemporalFilterStep.forward
    threads = 2 if initial_count == 1 else 1

    def record_thread_count(*arguments):
        observed_counts.add(torch.get_num_threads())
        return forward(*arguments)

    monkeypatch.setattr(TemporalFilterStep, 'forward', record_thread_count)
    Enhancer(device='cpu', resolution=0, threads=threads).enhance(np.zeros((8, 8, 3), np.uint8))
    assert observed_counts == {threads}
    assert torch.get_num_threads() == initial_count
