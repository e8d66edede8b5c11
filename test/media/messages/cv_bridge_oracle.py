"""Convert messages with cv_bridge, exchanging pickled built-in values over stdin and stdout.

This runs in cv_bridge's own interpreter, which often has a different NumPy version.
"""

import pickle
import sys
from types import SimpleNamespace

from cv_bridge import CvBridge, CvBridgeError


def convert_message(fields, target):
    bridge = CvBridge()
    to_array = bridge.compressed_imgmsg_to_cv2 if 'format' in fields else bridge.imgmsg_to_cv2
    try:
        return to_array(SimpleNamespace(**fields), target).tolist()
    except CvBridgeError as error:
        return str(error)


if __name__ == '__main__':
    cases = pickle.load(sys.stdin.buffer)
    pickle.dump({name: convert_message(*case) for name, case in cases.items()}, sys.stdout.buffer)
