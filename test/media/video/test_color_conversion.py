import av
import numpy as np
import pytest
from offline.video_helpers import RecordingProgress, decode_frames, write_clip
from skimage.color import deltaE_ciede2000, rgb2lab

from cmnet_ros.media.video.frames import RgbConverter, read_video
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.videos import enhance_video, read_video_frames
from cmnet_ros.settings.definitions import Settings

# Code points of ITU-T H.273.
BT709, UNTAGGED, BT2020, DISPLAY_P3 = 1, 2, 9, 12
LINEAR, SRGB, PQ, HLG = 8, 13, 16, 18
# From linear BT.709: ITU-R BT.2087, and the widely published matrix to Display P3.
TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
COLORS = np.array([[40, 150, 170], [200, 60, 50], [30, 30, 30], [128, 128, 128], [90, 210, 120]])


def encode_pq(linear):
    power = (linear * 203 / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_hlg(linear):
    scene = linear * 0.265
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


def encode_srgb(linear):
    return 1.055 * linear ** (1 / 2.4) - 0.055


ENCODERS = {PQ: encode_pq, HLG: encode_hlg, LINEAR: np.asarray}


def encode_colors(matrix, transfer):
    srgb = COLORS / 255
    linear = srgb**2.2 if transfer in (PQ, HLG) else ((srgb + 0.055) / 1.055) ** 2.4
    return ENCODERS.get(transfer, encode_srgb)(linear @ np.transpose(matrix))


def make_patch_frame(signals, primaries, transfer):
    """Return a 10-bit frame with the BT.2020 matrix and a 16x16 patch for each R'G'B' signal."""
    luma = signals @ [0.2627, 0.6780, 0.0593]
    blue, red = (signals[:, 2] - luma) / 1.8814, (signals[:, 0] - luma) / 1.4746
    frame = av.VideoFrame(16 * len(signals), 16, 'yuv444p10le')
    levels = 64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red
    for plane, values in zip(frame.planes, levels, strict=True):
        rows = np.frombuffer(memoryview(plane), np.uint16).reshape(16, -1)
        rows[:, : frame.width] = np.rint(values).repeat(16)
    frame.colorspace = BT2020
    frame.color_primaries = primaries
    frame.color_trc = transfer
    return frame


def sample_patches(rgb):
    return rgb[8, 8::16].astype(int)


@pytest.mark.parametrize(
    ('primaries', 'matrix', 'transfer'),
    [
        (BT2020, TO_BT2020, PQ),
        (BT2020, TO_BT2020, HLG),
        (UNTAGGED, TO_BT2020, HLG),
        (BT709, np.eye(3), HLG),
        (DISPLAY_P3, TO_P3, PQ),
        (BT2020, TO_BT2020, BT709),
        (DISPLAY_P3, TO_P3, SRGB),
        (BT709, np.eye(3), LINEAR),
    ],
)
def test_every_reader_gives_srgb_and_the_output_is_tagged_bt709(
    tmp_path, primaries, matrix, transfer
):
    frame = make_patch_frame(encode_colors(matrix, transfer), primaries, transfer)
    hdr_metadata = 'max-cll=1000,400:master-display=G(1,1)B(1,1)R(1,1)WP(1,1)L(10000000,1)'
    source = write_clip(
        tmp_path / 'a.mp4',
        [frame],
        codec='libx265',
        pix_fmt='yuv444p10le',
        options={'x265-params': f'log-level=none:lossless=1:bframes=0:{hdr_metadata}'},
        colorspace=BT2020,
        color_primaries=primaries,
        color_trc=transfer,
    )
    job = Job(Settings(strength=0.0))
    enhance_video(source, tmp_path / 'out.mp4', job, RecordingProgress())
    [(_, rgb)] = read_video(source)
    [lazy_frame] = read_video_frames(source, job, RecordingProgress())
    [output] = decode_frames(tmp_path / 'out.mp4')
    for result in rgb, lazy_frame.load().to_uint8().rgb:
        assert np.abs(sample_patches(result) - COLORS).max() <= 2
    assert np.abs(sample_patches(output.to_ndarray(format='rgb24')) - COLORS).max() <= 5
    assert (output.colorspace, output.color_primaries, output.color_trc) == (BT709,) * 3
    for side_data_type in 'MASTERING_DISPLAY_METADATA', 'CONTENT_LIGHT_LEVEL':
        assert decode_frames(source)[0].side_data.get(side_data_type) is not None
        assert output.side_data.get(side_data_type) is None


@pytest.mark.parametrize(('dtype', 'format_name'), [('u1', 'rgb24'), ('u2', 'rgb48le')])
def test_rgb_frames_are_converted_without_being_modified(dtype, format_name):
    signals = np.rint(encode_colors(TO_P3, SRGB) * np.iinfo(dtype).max).astype(dtype)[None]
    frame = av.VideoFrame.from_ndarray(signals, format_name)
    frame.color_primaries = DISPLAY_P3
    assert np.abs(RgbConverter()(frame)[0] - COLORS).max() <= 2
    assert np.array_equal(frame.to_ndarray(), signals)


@pytest.mark.parametrize('transfer', [PQ, HLG])
def test_highlights_above_reference_white_keep_their_order_and_hue(transfer):
    gains = np.array([0.5, 0.8, 1, 1.5, 3.5])[:, None]
    signals = ENCODERS[transfer](gains * [0.25, 0.5, 1])
    rgb = sample_patches(RgbConverter()(make_patch_frame(signals, BT709, transfer)))
    linear = (rgb / 255) ** 2.2
    assert (np.diff(rgb[:, 2]) > 0).all()
    assert 230 < rgb[2, 2] < rgb[-1, 2] < 255
    assert np.abs(linear / linear[:, 2:] - [0.25, 0.5, 1]).max() < 0.01


def test_mono_hdr_is_converted():
    signal = np.rint(65535 * encode_pq(np.full((2, 2), 0.18))).astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(signal, 'gray16le')
    frame.color_trc = PQ
    assert (RgbConverter()(frame) == 117).all()


def test_enhanced_hlg_matches_the_enhanced_sdr_reference(tmp_path, data_directory):
    def enhance_to_lab(name):
        enhance_video(
            data_directory / 'field' / name, tmp_path / 'out.mp4', Job(), RecordingProgress()
        )
        return rgb2lab(np.array([rgb for _, rgb in read_video(tmp_path / 'out.mp4')][::10]))

    results = map(enhance_to_lab, ['hdr_hlg.mov', 'reference_sdr.mp4'])
    assert deltaE_ciede2000(*results).mean() < 4
