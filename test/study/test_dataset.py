import base64
import json
import random
import zlib
from contextlib import suppress

import cv2
import numpy as np
import pytest
from cli.cli_helpers import make_underwater_pixels, write_file, write_test_image

from cmnet_ros.errors import InputError
from cmnet_ros.study import dataset
from cmnet_ros.study.dataset import read_detection_dataset

VOC_OBJECT = (
    '<object><name>{}</name><bndbox>'
    '<xmin>16</xmin><ymin>0</ymin><xmax>48</xmax><ymax>12</ymax></bndbox></object>'
)
VOC_LABELS = '<annotation><size><width>64</width><height>48</height></size>{}</annotation>'.format(
    2 * VOC_OBJECT.format('urchin') + VOC_OBJECT.format('rare')
)
YOLO_LABELS = '\ufeff3 0.5 0.125 0.5 0.25\r\n\r\n3 .5 .125 .5 .25\r\n1 0.5 0.5 1 1'


def encode_supervisely_object(name):
    png = cv2.imencode('.png', np.full((12, 32), 255, np.uint8))[1].tobytes()
    data = base64.b64encode(zlib.compress(png)).decode()
    return {'classTitle': name, 'bitmap': {'data': data, 'origin': [16, 0]}}


SUPERVISELY_LABELS = json.dumps(
    {
        'size': {'width': 64, 'height': 48},
        'objects': [encode_supervisely_object(name) for name in ('trash', 'trash', 'rare')],
    }
)
LAYOUTS = [
    ('images/1.jpg', 'annotations/1.jpg.json', SUPERVISELY_LABELS),
    ('x/JPEGImages/1.JPG', 'x/Annotations/1.xml', VOC_LABELS),
    ('train/images/1.a.jpg', 'train/labels/1.a.txt', YOLO_LABELS),
    ('images/train/1.png', 'labels/train/1.txt', YOLO_LABELS),
]


@pytest.fixture(autouse=True)
def _lower_min_box_count(monkeypatch):
    monkeypatch.setattr(dataset, 'MIN_BOXES_PER_CLASS', 2)


@pytest.mark.parametrize(('name', 'label', 'text'), LAYOUTS)
def test_all_layouts_give_the_same_boxes_and_drop_rare_classes(tmp_path, name, label, text):
    write_test_image(tmp_path / name)
    write_test_image(tmp_path / name.replace('1', 'unlabeled'))
    write_file(tmp_path / label, text.encode())
    loaded = read_detection_dataset(tmp_path)
    assert loaded.class_count == 1
    np.testing.assert_allclose(loaded.boxes, [[[0, 0.5, 0.125, 0.5, 0.25]] * 2])


def test_linked_directories_are_read_once(tmp_path):
    write_test_image(tmp_path / 'dive/images/1.png')
    write_file(tmp_path / 'dive/labels/1.txt', YOLO_LABELS.encode())
    (tmp_path / 'set').mkdir()
    for name in 'train', 'test':
        (tmp_path / 'set' / name).symlink_to('../dive')
    assert len(read_detection_dataset(tmp_path / 'set').images) == 1


def test_images_are_in_natural_order_across_directories(tmp_path):
    for directory, number in ('a', 100), ('a', 9), ('b', 10):
        write_test_image(
            tmp_path / f'{directory}/images/f{number}.png',
            np.full_like(make_underwater_pixels(), number),
        )
        write_file(tmp_path / f'{directory}/labels/f{number}.txt', YOLO_LABELS.encode())
    assert read_detection_dataset(tmp_path).images[:, 0, 0, 0].tolist() == [9, 10, 100]


def test_letterbox_is_cropped_and_boxes_follow(tmp_path):
    pixels = np.pad(np.full((24, 64, 3), 90, np.uint8), ((12, 12), (0, 0), (0, 0)))
    write_test_image(tmp_path / 'images/a.png', pixels)
    write_file(tmp_path / 'labels/a.txt', b'0 0.5 0.375 0.5 0.25\n' * 2)
    loaded = read_detection_dataset(tmp_path)
    assert (loaded.images == 90).all()
    np.testing.assert_allclose(loaded.boxes, [[[0, 0.5, 0.25, 0.5, 0.5]] * 2])


def test_sites_come_from_the_names_of_evenly_spaced_images(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, 'MAX_IMAGE_COUNT', 2)
    for name in '7117_F1_f01', '7117_F2_f02', 'vid_04_frame1', 'vid_05_frame1':
        write_test_image(tmp_path / f'images/{name}.png')
        write_file(tmp_path / f'labels/{name}.txt', YOLO_LABELS.encode())
    assert read_detection_dataset(tmp_path, has_sites=True).sites == ['7117', 'vid_04']


@pytest.mark.parametrize('text', ['0 32 24 8 8', '0 0.5 0.5', '0 .5 .5 nan .1'])
def test_invalid_label_file_is_rejected(tmp_path, text):
    write_test_image(tmp_path / 'images/a.png')
    write_file(tmp_path / 'labels/a.txt', text.encode())
    with pytest.raises(InputError, match=r'a\.txt: .*; fix or remove it'):
        read_detection_dataset(tmp_path)


@pytest.mark.parametrize(('name', 'label', 'text'), LAYOUTS[:3])
def test_mutated_label_file_gives_valid_boxes_or_input_error(tmp_path, name, label, text):
    write_test_image(tmp_path / name)
    rng = random.Random(0)
    accepted = []
    for _ in range(100):
        mutated = bytearray(text.encode())
        mutated[rng.randrange(len(mutated))] = rng.choice(b'09-. <\xff')
        write_file(tmp_path / label, mutated)
        with suppress(InputError):
            accepted += read_detection_dataset(tmp_path).boxes
    boxes = np.concatenate(accepted)
    assert (boxes[:, 3:] > 0).all()
    assert (np.abs(boxes[:, 1:3] - 0.5) <= 0.5).all()
