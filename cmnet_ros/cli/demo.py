"""`cmnet demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from cmnet_ros.cli.options import parse_path
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.atomic_write import translate_write_errors
from cmnet_ros.errors import InputError

_SIMULATED_FRAME_COUNT = 90
_VIDEO_HELP = 'The video to play. Default: a simulated dive.'


def demo(
    video: Annotated[Path | None, Argument(help=_VIDEO_HELP)] = None,
    output: Annotated[
        Path,
        Option('--output', '-o', parser=parse_path, metavar='DIRECTORY', help='Where to write.'),
    ] = Path('out'),
    seconds: Annotated[float, Option(min=0.5, max=30, help='The duration of the demo.')] = 4,
) -> None:
    """Play a video through the ROS 2 enhancer node, and save a side-by-side comparison."""
    from cmnet_ros.harness import runner
    from cmnet_ros.harness.clip import read_clip

    video_path = output / runner.COMPARISON_VIDEO_NAME
    image_path = output / runner.COMPARISON_IMAGE_NAME
    if video:
        next(read_clip(video, seconds))  # Reject an unreadable video before any node starts.
        if any(path.exists() and path.samefile(video) for path in (video_path, image_path)):
            raise InputError(f'{video}: the demo would write over it; choose another --output')
    if reason := runner.get_ros_unavailable_reason():
        raise InputError(reason)
    with translate_write_errors(output):
        output.mkdir(parents=True, exist_ok=True)
    with handle_stop_signals():
        video = video or _write_simulated_dive(output / 'simulated_dive.mp4')
        parameters = {'source': str(video), 'duration_s': seconds}
        enhancer_command = runner.build_node_command('cmnet_ros.node', {})
        statistics, _ = runner.run_graph(
            parameters, enhancer_command, parameters | {'output': str(output)}
        )
    echo(
        f'\n{video.name}, {statistics.size}\n'
        f'  rate     {statistics.rate_hz:.1f} Hz '
        f'({statistics.frames_delivered} of {statistics.frames_sent} frames)\n'
        f'  latency  {statistics.latency_ms:.1f} ms from camera to subscriber (median)\n'
        f'  before   {statistics.cast_before}\n'
        f'  after    {statistics.cast_after}\n'
        f'  video    {video_path}\n'
        f'  image    {image_path}'
    )


def _write_simulated_dive(path: Path) -> Path:
    """Render a simulated dive to `path`, unless the file exists, and return `path`."""
    from rich.progress import track

    from cmnet_ros.common.frame_rate import DEFAULT_FRAME_RATE_HZ
    from cmnet_ros.media.video.frames import write_video
    from cmnet_ros.simulation.video import simulate_dive

    if not path.exists():
        frames = track(
            simulate_dive(_SIMULATED_FRAME_COUNT), 'Simulating a dive', _SIMULATED_FRAME_COUNT
        )
        timed_frames = ((index / DEFAULT_FRAME_RATE_HZ, rgb) for index, rgb in enumerate(frames))
        write_video(path, timed_frames, DEFAULT_FRAME_RATE_HZ)
    return path
