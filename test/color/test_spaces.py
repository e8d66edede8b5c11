import numpy as np
import pytest
from skimage.color import rgb2xyz, xyz2rgb

from cmnet_ros.color.spaces import RGB_TO_XYZ, XYZ_TO_RGB, linear_to_srgb, srgb_to_linear

COLORS = np.random.default_rng(0).random((32, 32, 3))


@pytest.mark.parametrize(
    ('srgb', 'linear'), [(0, 0), (0.04045, 0.0031308), (0.5, 0.214041), (0.735357, 0.5), (1, 1)]
)
def test_transfer_function_matches_srgb_standard(srgb, linear):
    assert srgb_to_linear(np.array([srgb])) == pytest.approx([linear], abs=1e-6)
    assert linear_to_srgb(np.array([linear])) == pytest.approx([srgb], abs=1e-6)


def test_16_bit_values_round_trip_exactly():
    levels = np.arange(65536)
    np.testing.assert_array_equal(
        np.rint(linear_to_srgb(srgb_to_linear(levels / 65535)) * 65535), levels
    )


def test_out_of_range_linear_values_are_clipped():
    assert linear_to_srgb(np.array([-0.5, 7.0])) == pytest.approx([0, 1])


def test_negative_value_uses_linear_segment_without_warning():
    with np.errstate(all='raise'):
        assert srgb_to_linear(np.array([-0.5])) == pytest.approx([-0.5 / 12.92])


@pytest.mark.parametrize('convert', [srgb_to_linear, linear_to_srgb])
def test_float32_dtype_is_preserved(convert):
    assert convert(COLORS.astype(np.float32)).dtype == np.float32


def test_xyz_agrees_with_scikit_image():
    xyz = srgb_to_linear(COLORS) @ np.transpose(RGB_TO_XYZ)
    np.testing.assert_allclose(xyz, rgb2xyz(COLORS), atol=1e-4)


def test_rgb_from_xyz_agrees_with_scikit_image():
    xyz = rgb2xyz(COLORS)
    np.testing.assert_allclose(
        linear_to_srgb(xyz @ np.transpose(XYZ_TO_RGB)), xyz2rgb(xyz), atol=1e-4
    )


def test_matrices_are_inverses():
    np.testing.assert_allclose(np.matmul(XYZ_TO_RGB, RGB_TO_XYZ), np.eye(3), atol=1e-4)
