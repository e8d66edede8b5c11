import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from cli.cli_helpers import (
    list_relative_paths,
    make_underwater_pixels,
    run_enhance,
    snapshot_directory,
    write_file,
    write_test_image,
)
from PIL import Image, ImageOps

from cmnet_ros.errors import InputError

COCO = {'images': [{'id': 1, 'file_name': 'récif.JPG'}], 'annotations': [{'bbox': [8, 4, 9, 9]}]}
LAYOUTS = {
    'yolo': (
        ['train/images/a.rf.1.jpg', 'valid/images/empty.png'],
        {
            'train/labels/a.rf.1.txt': b'0 0.5 0.5 0.25 0.25\r\n',
            'valid/labels/empty.txt': b'',
            'data.yaml': b'train: train/images\nnames: [fish]',
            'classes.txt': b'\xef\xbb\xbffish',
        },
    ),
    'coco': (['train2017/récif.JPG'], {'anything/train.json': json.dumps(COCO).encode()}),
    'voc': (
        ['JPEGImages/a.jpg'],
        {'Annotations/a.xml': b'<annotation/>', 'ImageSets/Main/train.txt': b'a\n'},
    ),
}


def write_dataset(root, layout='voc'):
    image_names, labels = LAYOUTS[layout]
    for name in image_names:
        write_test_image(root / name)
    for name, content in labels.items():
        write_file(root / name, content)
    return image_names, labels


@pytest.mark.parametrize('layout', LAYOUTS)
def test_dataset_keeps_file_names_image_sizes_and_labels(working_directory, layout):
    image_names, labels = write_dataset(working_directory / 'dataset', layout)
    result = run_enhance('dataset', '-o', 'out')
    assert f'out: {len(image_names)} enhanced, {len(labels)} label files copied\n' in result.output
    assert 'skipped' not in result.output
    assert list_relative_paths(Path('out')) == list_relative_paths(Path('dataset'))
    assert {name: (working_directory / 'out' / name).read_bytes() for name in labels} == labels
    assert {Image.open(working_directory / 'out' / name).size for name in image_names} == {(64, 48)}


def find_bright_box(pixels):
    """Return the image shape and the bounding box of its bright pixels."""
    gray = np.asarray(pixels).mean(axis=2)
    return gray.shape, cv2.boundingRect(np.uint8(gray > (gray.min() + gray.max()) / 2))


@pytest.mark.parametrize('suffix', ['.jpg', '.png'])
def test_boxes_stay_valid_for_every_exif_orientation(working_directory, suffix):
    pixels = np.full((48, 64, 3), (10, 50, 60), np.uint8)
    pixels[8:16, 8:32] = 150, 230, 230
    (working_directory / 'dataset').mkdir()
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(pixels).save(
            working_directory / f'dataset/{orientation}{suffix}', exif=exif
        )
    run_enhance('dataset', '-o', 'out')
    for before in (working_directory / 'dataset').iterdir():
        after = working_directory / 'out' / before.name
        assert find_bright_box(Image.open(after)) == ((48, 64), (8, 8, 24, 8))
        for read_image in cv2.imread, lambda path: ImageOps.exif_transpose(Image.open(path)):
            assert find_bright_box(read_image(str(after))) == find_bright_box(
                read_image(str(before))
            )


def test_masks_are_copied_unchanged(working_directory):
    write_test_image(working_directory / 'dataset/JPEGImages/a.jpg')
    masks = 'SegmentationClass/a.png', 'masks/train/a.bmp'
    for name in (*masks, 'masks/of_a_diver.png'):
        write_test_image(working_directory / 'dataset' / name, make_underwater_pixels(1))
    assert '2 enhanced, 2 label files copied' in run_enhance('dataset', '-o', 'out').output
    for name in masks:
        assert Path('out', name).read_bytes() == Path('dataset', name).read_bytes()


def test_index_paths_are_redirected_to_output_directory(working_directory):
    index_template = (
        'path: {0} # root\r\nval: ["{0}/v", {0}]\n{0}/a.jpg\n{1}2/a\n{1} 2/a\n/mnt{1}/a\n{0}'
    )
    write_dataset(working_directory / 'dataset')
    write_file(
        working_directory / 'dataset/data.yaml',
        index_template.format(
            working_directory / 'dataset', working_directory / 'dataset'
        ).encode(),
    )
    run_enhance('dataset', '-o', 'out')
    expected = index_template.format(working_directory / 'out', working_directory / 'dataset')
    assert (working_directory / 'out/data.yaml').read_bytes() == expected.encode()


def test_relative_paths_to_input_are_redirected_but_class_names_are_not(working_directory):
    template = (
        'path: {0} # root\npath: "{1}"\nval: {1}/images\n{0}/images/a.jpg\n{2}/b 1.jpg\n'
        '{1}/c.jpg 3\nnames: [fish, fish/shark]\n  0: fish\nfish\n../train/images\n'
        '../other/fish/images\nhttps://example.com/fish/images\n'
    )
    root = working_directory / 'datasets/fish'
    for name in 'images/a.jpg', 'b 1.jpg', 'c.jpg':
        write_test_image(root / name)
    write_file(root / 'data.yaml', template.format('../datasets/fish', 'fish', './fish').encode())
    run_enhance('datasets/fish', '-o', 'out')
    assert Path('out/data.yaml').read_text() == template.format(*[working_directory / 'out'] * 3)


def test_path_to_subdirectory_with_name_of_input_is_unchanged(working_directory):
    write_test_image(working_directory / 'images/images/images/a.jpg')
    index = write_file(
        working_directory / 'images/data.yaml', b'train: images\n./images/images/a.jpg\n'
    )
    run_enhance('images', '-o', 'out')
    assert Path('out/data.yaml').read_bytes() == index.read_bytes()


def test_existing_label_requires_overwrite(working_directory):
    write_dataset(working_directory / 'dataset')
    edited = write_file(working_directory / 'out/Annotations/a.xml', b'edited')
    run_enhance('dataset', '-o', 'out')
    assert edited.read_bytes() == b'edited'
    run_enhance('dataset', '-o', 'out', '--overwrite')
    assert edited.read_bytes() == b'<annotation/>'


def test_input_replaced_with_another_size_is_listed_as_stale(working_directory):
    write_dataset(working_directory / 'dataset')
    run_enhance('dataset', '-o', 'out')
    write_test_image(Path('dataset/JPEGImages/a.jpg'), make_underwater_pixels(shape=(96, 128)))
    assert 'a.jpg: is stale: its input has changed' in run_enhance('dataset', '-o', 'out').output


def test_label_output_symlinked_to_input_is_rejected(working_directory):
    write_dataset(working_directory / 'dataset')
    (working_directory / 'out').mkdir()
    (working_directory / 'out/Annotations').symlink_to('../dataset/Annotations')
    before = snapshot_directory(working_directory / 'dataset')
    with pytest.raises(InputError, match='the input, which is never changed'):
        run_enhance('dataset', '-o', 'out', '--overwrite')
    assert snapshot_directory(working_directory / 'dataset') == before


@pytest.mark.parametrize('resize_options', [['--output-width', 32], ['--compare']])
def test_labels_are_not_copied_with_resized_images(working_directory, resize_options):
    write_dataset(working_directory / 'dataset')
    for options in resize_options, []:
        assert 'skipped 2 label files' in run_enhance('dataset', '-o', 'out', *options).output
        assert list_relative_paths(working_directory / 'out') == ['JPEGImages', 'JPEGImages/a.jpg']
    assert '2 label files copied' in run_enhance('dataset', '-o', 'out', '--overwrite').output
    with pytest.raises(InputError, match='its labels would not match'):
        run_enhance('dataset', '-o', 'out', '--overwrite', *resize_options)
