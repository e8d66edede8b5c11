from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.nn import functional as F

from cmnet_ros.common.progress import WarningCollector
from cmnet_ros.errors import InputError
from cmnet_ros.study import backbone, detection, detector
from cmnet_ros.study.augmentation import augment_sample
from cmnet_ros.study.cache import ArrayCache
from cmnet_ros.study.dataset import DetectionDataset, Split, split_by_segment, split_by_site
from cmnet_ros.study.detection import compute_mean_average_precision


def test_training_split_excludes_adjacent_and_similar_images():
    embeddings = np.random.default_rng(0).normal(size=(250, 64))
    embeddings[125:] = embeddings[:125] + 0.01
    splits = split_by_segment(embeddings)
    for train, test in splits:
        gaps = np.abs(train[:, None] - test)
        assert (len(test), gaps.min()) == (50, 3)
        assert 125 not in gaps
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(250))


def test_each_site_is_tested_once_and_never_in_its_own_training_set():
    sites = np.random.default_rng(0).integers(12, size=100).astype(str)
    splits = split_by_site(sites.tolist())
    for train, test in splits:
        assert set(sites[train]) == set(sites) - set(sites[test])
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(100))


def test_map_is_the_mean_of_per_class_average_precision():
    truth = [np.array([[0, 0.2, 0.2, 0.2, 0.2]]), np.array([[1, 0.6, 0.6, 0.2, 0.2]])]
    # Class 0 has IoU 0.6. Class 1 ranks IoU 0.43 above IoU 1. Class 2 has no ground truth.
    detections = [
        np.array([[0, 0.25, 0.2, 0.2, 0.2, 0.9], [2, 0.5, 0.5, 0.1, 0.1, 0.9]]),
        np.array([[1, 0.68, 0.6, 0.2, 0.2, 0.9], [1, 0.6, 0.6, 0.2, 0.2, 0.8]]),
    ]
    assert compute_mean_average_precision(truth, detections) == pytest.approx((100 + 50) / 2)


def test_table_reports_the_paired_difference_and_its_confidence_interval():
    # The differences 1 to 5 have a standard error of 0.707, and t(0.975, 4) is 2.776.
    scores = {'silt': {'raw': [10, 20, 30, 40, 50], 'b': [11, 22, 33, 44, 55]}}
    lines = detection.build_detection_table([('a|b', scores)]).format_markdown().splitlines()
    assert lines[2::2] == [
        '| Dataset | Condition | raw | b |',
        r'| a\|b | silt | 30.0 | +3.0 ± 2.0 |',
    ]


def test_augmented_boxes_enclose_their_objects():
    image = np.zeros((96, 128, 3), np.uint8)
    image[24:48, 32:48, 0] = 200
    boxes = np.array([[1, 40 / 128, 36 / 96, 16 / 128, 24 / 96]])
    rng = np.random.default_rng(0)
    for _ in range(20):
        augmented, [[class_id, x, y, width, height]] = augment_sample(image, boxes, rng)
        rows, columns = np.nonzero(np.ptp(augmented, axis=2) > 18)
        actual = columns.mean() + 0.5, rows.mean() + 0.5, np.ptp(columns), np.ptp(rows)
        assert class_id == 1
        assert actual == pytest.approx((128 * x, 96 * y, 128 * width, 96 * height), abs=2)


def make_rectangle_dataset(image_count):
    """Make a dataset with one red or green rectangle on black per image."""
    rng = np.random.default_rng(0)
    images = np.zeros((image_count, 64, 64, 3), np.uint8)
    labels = []
    for image in images:
        class_id = rng.integers(2)
        left, top = 16 * rng.integers(3, size=2)
        image[top : top + 8, left : left + 24, class_id] = 255
        labels.append(np.array([[class_id, (left + 12) / 64, (top + 4) / 64, 24 / 64, 8 / 64]]))
    return DetectionDataset('rectangles', images, labels, 2)


@pytest.fixture
def _use_pooling_backbone(monkeypatch):
    def run_backbone(image):
        fine = F.avg_pool2d(torch.tensor(image / 64).permute(2, 0, 1)[None], 24, 8, 8)
        return [fine.numpy(), F.pixel_unshuffle(fine, 2).numpy()]

    monkeypatch.setattr(backbone, 'load_backbone', lambda _: run_backbone)


def evaluate_rectangles(dataset, cache):
    methods = {'raw': np.asarray, 'swapped': lambda rgb: rgb[..., [1, 0, 2]]}
    return detection.evaluate_detection(dataset, lambda _: methods, '', cache, WarningCollector())


@pytest.mark.usefixtures('_use_pooling_backbone')
def test_channel_swap_lowers_map_and_the_cache_reproduces_it(monkeypatch, tmp_path):
    monkeypatch.setattr(detector, 'TRAINING_STEP_COUNT', 150)
    monkeypatch.setattr(detector, '_FEATURE_DROPOUT', 0)  # This backbone has only three channels.
    monkeypatch.setattr(
        detection, 'split_by_segment', lambda _: [Split(*np.split(np.arange(60), [45]))]
    )
    dataset = make_rectangle_dataset(60)
    scores = evaluate_rectangles(dataset, ArrayCache(tmp_path))
    assert scores['as recorded']['raw'][0] > 80
    assert scores['as recorded']['swapped'][0] < 50

    entries = {path: load_file(path) for path in tmp_path.iterdir()}
    truncated_path = next(path for path, arrays in entries.items() if 'detections' in arrays)
    truncated_path.write_bytes(truncated_path.read_bytes()[:100])
    monkeypatch.delattr(detection, 'train_head')
    assert evaluate_rectangles(dataset, ArrayCache(tmp_path)) == scores


@pytest.mark.parametrize('sites', [None, ['a', 'b', 'b']])
@pytest.mark.usefixtures('_use_pooling_backbone')
def test_dataset_too_small_to_split_is_rejected(sites):
    with pytest.raises(InputError, match='rectangles: too few distinct labeled images'):
        evaluate_rectangles(replace(make_rectangle_dataset(3), sites=sites), ArrayCache())
