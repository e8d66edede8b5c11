"""A snapshot: the raw and the enhanced image of one frame, as PNG files in a ZIP archive."""

import io
import time
import zipfile
from datetime import datetime, timedelta, timezone

import cv2

from cmnet_ros.web.feed import Frame


def encode_snapshot(frame: Frame) -> tuple[str, bytes]:
    """Return the archive's name, which has the frame's arrival time in UTC, and its content.

    One archive is one download. Browsers block or prompt for a second download from one click.
    """
    arrival_time = datetime.now(timezone.utc) - timedelta(
        seconds=time.monotonic() - frame.arrival_s
    )
    stem = f'cmnet_{arrival_time:%Y-%m-%d_%H-%M-%S}.{arrival_time.microsecond // 1000:03}Z'
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, 'w') as archive:
        for label, image in ('raw', frame.result.before), ('enhanced', frame.result.after):
            _, png = cv2.imencode('.png', image.to_bgr())
            archive.writestr(f'{stem}_{label}.png', png.tobytes())
    return f'{stem}.zip', buffer.getvalue()
