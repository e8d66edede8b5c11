"""The mAP of a detector that was trained on raw frames, by test condition and method."""

import io
import math
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import cached_property, partial
from statistics import mean, stdev

import numpy as np
import torch
from pycocotools.coco import COCO  # type: ignore[import-untyped]
from pycocotools.cocoeval import COCOeval  # type: ignore[import-untyped]

from cmnet_ros.common.arrays import Floats, Pixels
from cmnet_ros.common.progress import Progress
from cmnet_ros.common.tables import Table
from cmnet_ros.errors import InputError
from cmnet_ros.simulation.degradations import CONDITIONS
from cmnet_ros.study.augmentation import augment_sample
from cmnet_ros.study.backbone import FeatureMaps, extract_features
from cmnet_ros.study.cache import ArrayCache, NamedArrays, compute_cache_key
from cmnet_ros.study.dataset import DetectionDataset, Split, split_by_segment, split_by_site
from cmnet_ros.study.detector import DetectionHead, detect_objects, train_head
from cmnet_ros.study.methods import RAW_METHOD, EnhancementMethods

_AUGMENTED_COPY_COUNT = 3
# The 97.5th percentile of Student's t distribution with `FOLD_COUNT - 1` degrees of freedom.
_T_QUANTILE = 2.776

Scores = dict[str, dict[str, list[float]]]
"""The mAP of each fold, by condition and method."""


def compute_mean_average_precision(boxes: Sequence[Floats], detections: Sequence[Floats]) -> float:
    """Compute COCO mAP in percent at IoU 0.5, over the classes that occur in `boxes`."""
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_convert_to_coco(boxes), _convert_to_coco(detections), 'bbox')
        settings = evaluation.params
        settings.iouThrs = np.array([0.5])
        settings.maxDets = settings.maxDets[-1:]
        settings.areaRng = settings.areaRng[:1]
        evaluation.evaluate()
        evaluation.accumulate()
    return 100 * float(evaluation.eval['precision'].mean())


def _convert_to_coco(boxes_by_image: Sequence[Floats]) -> COCO:
    rows = [(index, *row) for index, boxes in enumerate(boxes_by_image) for row in boxes.tolist()]
    coco = COCO()
    coco.dataset = {
        'images': [{'id': index} for index in range(len(boxes_by_image))],
        'categories': [{'id': class_id} for class_id in {int(row[1]) for row in rows}],
        'annotations': [
            {
                'id': annotation_id,
                'image_id': index,
                'category_id': int(class_id),
                'bbox': [x - width / 2, y - height / 2, width, height],
                'area': width * height,
                'iscrowd': 0,
                'score': score[0] if score else 1,
            }
            for annotation_id, (index, class_id, x, y, width, height, *score) in enumerate(rows, 1)
        ],
    }
    coco.createIndex()
    return coco


class _CrossValidation:
    """The folds of a dataset and their detectors, which are trained on demand and cached."""

    def __init__(self, dataset: DetectionDataset, backbone: str, cache: ArrayCache) -> None:
        self._dataset = dataset
        self._backbone = backbone
        self._cache = cache
        self._key = compute_cache_key([backbone, dataset.images, *dataset.boxes])
        self._heads: dict[int, DetectionHead] = {}
        self.splits = self._split_dataset()

    def detect_objects(self, fold: int, images: Pixels) -> Floats:
        """Run the detector that was trained without the test images of `fold`."""
        head_key = compute_cache_key([self._key, fold, self.splits[fold].train])

        def compute_detections() -> NamedArrays:
            features = extract_features(self._backbone, images)
            if fold not in self._heads:
                state = self._cache.get_or_compute(head_key, partial(self._train_head, fold))
                head = DetectionHead(features, self._dataset.class_count)
                head.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
                self._heads[fold] = head.eval()
            return {'detections': detect_objects(self._heads[fold], features)}

        key = compute_cache_key([head_key, images])
        return self._cache.get_or_compute(key, compute_detections)['detections']

    def _split_dataset(self) -> list[Split]:
        dataset = self._dataset
        if dataset.sites:
            splits = split_by_site(dataset.sites)
        else:
            arrays = self._cache.get_or_compute(self._key, self._compute_embeddings)
            splits = split_by_segment(arrays['embeddings'])
        if not all(
            any(len(dataset.boxes[i]) for i in indices) for split in splits for indices in split
        ):
            raise InputError(
                f'{dataset.name}: too few distinct labeled images for {len(splits)} pairs of '
                f'training and test sets; label more {"sites" if dataset.sites else "scenes"}'
            )
        return splits

    def _compute_embeddings(self) -> NamedArrays:
        features = self._training_set[0][1][: len(self._dataset.images)]
        return {'embeddings': features.mean(axis=(1, 2), dtype=np.float32)}

    @cached_property
    def _training_set(self) -> tuple[FeatureMaps, Sequence[Floats]]:
        """The features and boxes of all images, followed by those of their augmented copies."""
        rng = np.random.default_rng(0)
        originals = list(zip(self._dataset.images, self._dataset.boxes, strict=True))
        copies = [augment_sample(*sample, rng) for sample in originals * _AUGMENTED_COPY_COUNT]
        images, boxes = zip(*originals, *copies, strict=True)
        return extract_features(self._backbone, images), boxes

    def _train_head(self, fold: int) -> NamedArrays:
        copy_offsets = np.arange(1 + _AUGMENTED_COPY_COUNT) * len(self._dataset.images)
        indices = np.add.outer(copy_offsets, self.splits[fold].train).ravel()
        head = train_head(*self._training_set, self._dataset.class_count, indices, seed=fold)
        return {name: tensor.contiguous().numpy() for name, tensor in head.state_dict().items()}


def evaluate_detection(
    dataset: DetectionDataset,
    create_methods: Callable[[Pixels], EnhancementMethods],
    backbone: str,
    cache: ArrayCache,
    progress: Progress,
) -> Scores:
    """Cross-validate the methods, which `create_methods` makes from a fold's training images."""
    validation = _CrossValidation(dataset, backbone, cache)
    scores: Scores = {condition: {} for condition in CONDITIONS}
    for fold, (train, test) in enumerate(validation.splits):
        methods = create_methods(dataset.images[train])
        boxes = [dataset.boxes[index] for index in test]
        for condition, degrade_image in CONDITIONS.items():
            rng = np.random.default_rng(fold)
            images = [degrade_image(image, rng) for image in dataset.images[test]]
            for name, method in methods.items():
                detections = validation.detect_objects(fold, np.stack(list(map(method, images))))
                score = compute_mean_average_precision(boxes, list(detections))
                scores[condition].setdefault(name, []).append(score)
        progress.update((fold + 1) / len(validation.splits))
    return scores


def build_detection_table(results: Sequence[tuple[str, Scores]]) -> Table:
    """Build the table from (dataset name, scores) pairs."""
    rows = [
        [name, condition, *(_format_cell(by_method, method) for method in by_method)]
        for name, scores in results
        for condition, by_method in scores.items()
    ]
    caption = (
        'mAP in percent at IoU 0.5: the mean of the folds for raw frames, and for each method the '
        'mean paired difference from raw with its 95% confidence interval.'
    )
    methods = next(iter(results[0][1].values()))
    return Table(['Dataset', 'Condition', *methods], rows, caption, label_column_count=2)


def _format_cell(scores: dict[str, list[float]], method: str) -> str:
    if method == RAW_METHOD:
        return f'{mean(scores[method]):.1f}'
    changes = np.subtract(scores[method], scores[RAW_METHOD]).tolist()
    return f'{mean(changes):+.1f} ± {_T_QUANTILE * stdev(changes) / math.sqrt(len(changes)):.1f}'
