import pytest

from cmnet_ros.media.data_names import is_non_color_name

DATA_NAMES = """
    depth DEPTH Depth_0 depth_maps depthmaps DepthMap depth-0001 depth_registered disparity seg
    Segmentation SegmentationClassAug semantic_labels gt GT ground_truth GroundTruth groundtruth
    gtFine aachen_000019_gtFine_labelIds aachen_000019_gtFine_color masks train_masks x_mask
    récif.MASK annotations /tof/Depth /device_0/sensor_0/Depth_0/image/data
    /camera/aligned_depth_to_color/image_raw /camera/depth/image_rect_raw/compressed
    /camera/image_raw/compressedDepth /zed/confidence/confidence_map /rgb/segmentation/image
"""
COLOR_NAMES = """
    depth_30m Depth30ft 30m_depth max_depth mask_squeeze diver_with_mask Segara segment_1 Damask
    Maskali length images left IMG_0001 depth_charge_wreck /camera/image_raw
    /depth_camera/image_raw /depth/color/image_raw /rgb_to_depth/image_raw
    /device_0/sensor_1/Color_0/image/data
"""


@pytest.mark.parametrize(('names', 'expected'), [(DATA_NAMES, True), (COLOR_NAMES, False)])
def test_names_are_classified(names, expected):
    assert [name for name in names.split() if is_non_color_name(name) != expected] == []
