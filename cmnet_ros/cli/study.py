"""The `cmnet study` command."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from cmnet_ros.cli.options import add_setting_options, parse_path
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.extras import require_extra
from cmnet_ros.common.paths import escape_control_characters
from cmnet_ros.errors import InputError
from cmnet_ros.settings.definitions import Settings

_DATASET_HELP = 'Measure detector mAP on this VOC, YOLO or Supervisely dataset. Repeatable.'
_SITES_HELP = 'As --labelled, but test on unseen sites, which the file names begin with.'
_CLIP_HELP = 'Count ORB and SIFT matches in this video. Repeatable.'
_TAGS_HELP = 'Count AprilTag detections in simulated water.'
_CHART_HELP = "Measure a color chart's error in simulated water."
_BACKBONE_HELP = "The detector's frozen backbone: the name of a timm model."
_CACHE_HELP = 'Cache directory, so that a run with other weights reuses the unchanged results.'
_DEFAULT_BACKBONE = 'mobilenetv3_large_100.ra_in1k'
_PACKAGES = 'natsort', 'pyapriltags', 'pycocotools', 'scikit-image', 'torch', 'onnxscript'


@add_setting_options('weights', 'device', 'resolution', 'threads')
def study(
    labelled: Annotated[list[Path] | None, Option(metavar='DIR', help=_DATASET_HELP)] = None,
    by_site: Annotated[list[Path] | None, Option(metavar='DIR', help=_SITES_HELP)] = None,
    clip: Annotated[list[Path] | None, Option(metavar='VIDEO', help=_CLIP_HELP)] = None,
    tags: Annotated[bool, Option('--tags', help=_TAGS_HELP)] = False,
    chart: Annotated[bool, Option('--chart', help=_CHART_HELP)] = False,
    backbone: Annotated[str, Option(metavar='NAME', help=_BACKBONE_HELP)] = _DEFAULT_BACKBONE,
    cache: Annotated[
        Path | None, Option(metavar='DIR', parser=parse_path, help=_CACHE_HELP)
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Measure whether enhancement helps detectors, and print the tables as Markdown."""
    if not (labelled or by_site or clip or tags or chart):
        raise InputError(
            'study: no measurement selected; pass --labelled, --by-site, --clip, --tags or --chart'
        )
    require_extra('study', 'study', *_PACKAGES, *(['timm'] if labelled or by_site else []))

    with handle_stop_signals():
        import cv2

        from cmnet_ros.study.run import StudyConfig, run_study

        if tags and not hasattr(getattr(cv2, 'aruco', None), 'ArucoDetector'):
            raise InputError(
                f'--tags requires OpenCV 4.7 or later, found {cv2.__version__}; '
                'run it in a virtual environment without ROS'
            )
        config = StudyConfig(
            labelled or (), by_site or (), clip or (), tags, chart, backbone, cache
        )
        for table in run_study(config, settings):
            echo(escape_control_characters(f'{table.format_markdown()}\n'))
