"""Small test images, written and read by libraries other than those under test."""

import struct
import zlib

import cv2
import numpy as np
from offline.video_helpers import RecordingProgress
from PIL import ExifTags, Image, ImageCms
from PIL.TiffImagePlugin import IFDRational

from cmnet_ros.offline.images import enhance_image_file
from cmnet_ros.offline.job import Job
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.simulation.video import simulate_dive

FRAMES = list(simulate_dive(6, (96, 64)))
RGB = FRAMES[0]
RGB_16_BIT = RGB.astype(np.uint16) * 256 + np.random.default_rng(0).integers(
    0, 256, RGB.shape, np.uint16
)
JOB = Job(Settings(device='cpu', threads=1))
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile('sRGB')).tobytes()
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/">récif</x:xmpmeta>'.encode()
MAKER_NOTE = b'a maker note\0\xff\xfe'
GPS = {1: 'S', 2: (16.0, 55.0, 12.5), 3: 'E', 4: (145.0, 46.0, 30.25)}


def make_image_job(compare=False, **settings):
    return Job(Settings(**settings), compare=compare, cached_enhancer=JOB.enhancer)


def run_image_job(source, suffix=None, job=JOB, mapping=None, progress=None):
    output_path = source.parent / 'out' / (source.stem + (suffix or source.suffix))
    enhance_image_file(source, output_path, job, progress or RecordingProgress(), mapping)
    return output_path


def run_passthrough_job(source, suffix=None):
    """Read and write `source` with enhancement disabled, which must preserve its pixels."""
    return run_image_job(source, suffix, make_image_job(enabled=False))


def make_camera_exif(orientation=6, order='>'):
    exif = Image.Exif()
    exif.endian = order
    exif.update({271: 'Nautilus', 274: orientation})
    exif[ExifTags.IFD.GPSInfo] = GPS
    exif[ExifTags.IFD.Exif] = {37500: MAKER_NOTE, 40962: 96, 40963: 64, 41486: IFDRational(3000)}
    return exif.tobytes()


def write_with_pillow(path, pixels=RGB, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


def make_png_chunk(name, data):
    return struct.pack('>I', len(data)) + name + data + struct.pack('>I', zlib.crc32(name + data))


def write_16_bit_png(path, samples, *chunks):
    order = [2, 1, 0, 3][: samples.shape[2]] if samples.ndim == 3 else slice(None)
    data = cv2.imencode('.png', samples[..., order])[1].tobytes()
    path.write_bytes(data[:-12] + b''.join(chunks) + data[-12:])
    return path


def read_samples(path):
    """Decode `path` with OpenCV, and return the samples in RGB order."""
    samples = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_UNCHANGED)
    return samples[..., [2, 1, 0, 3][: samples.shape[2]]] if samples.ndim == 3 else samples


def compute_mean_difference(first, second):
    assert np.shape(first) == np.shape(second)
    return np.abs(np.subtract(first, second, dtype=float)).mean()
