"""The publishers of one camera, grouped by branch."""

from collections.abc import Iterable, Mapping

from rclpy.node import Node

from cmnet_ros.node.outputs import DerivedOutput, ImageOutput, Output, create_output_publisher
from cmnet_ros.node.video_output import NodeVideoOutput
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.topics import Branch, CameraTopics, OutputTopic

# For each branch: its camera_info, its image, and its derived topics with the slowest last.
_BRANCH_TOPICS = {
    Branch.PILOT: (
        OutputTopic.CAMERA_INFO,
        OutputTopic.IMAGE,
        OutputTopic.COMPRESSED,
        OutputTopic.COLOR_CAST,
        OutputTopic.COMPARE,
        OutputTopic.CHROMATICITY,
    ),
    Branch.DETECTOR: (OutputTopic.DETECTOR_CAMERA_INFO, OutputTopic.DETECTOR_IMAGE),
}


class BranchPublishers:
    """The outputs of one enhanced version of a camera's frames."""

    def __init__(self, node: Node, topics: CameraTopics, branch: Branch) -> None:
        self._node = node
        camera_info, image, *derived = _BRANCH_TOPICS[branch]
        self.camera_info = create_output_publisher(node, topics, camera_info)
        self.image = ImageOutput(node, topics, image)
        self.outputs: list[Output] = [self.image]
        """In publishing order."""
        self.outputs += (DerivedOutput(node, topics, output) for output in derived)

    def select_pending_outputs(self, settings: Settings) -> list[Output]:
        return [output for output in self.outputs if output.is_pending(settings)]

    def close(self) -> None:
        self._node.destroy_publisher(self.camera_info)
        for output in self.outputs:
            output.close()


class CameraPublishers:
    """A branch's publishers exist from its first use until `close`."""

    def __init__(self, node: Node, topics: CameraTopics, branches: Iterable[Branch]) -> None:
        self._node = node
        self.topics = topics
        self.branches: Mapping[Branch, BranchPublishers] = {}
        self.add_branches(branches)
        self.video = NodeVideoOutput(node, topics)
        # Right after the raw image, so that the slower derived topics do not delay the pilot.
        self.branches[Branch.PILOT].outputs.insert(1, self.video)

    @property
    def has_unresponsive_subscriber(self) -> bool:
        return any(
            branch.image.publisher.has_unresponsive_subscriber for branch in self.branches.values()
        )

    def add_branches(self, branches: Iterable[Branch]) -> None:
        """Create the publishers of each of `branches` that has none."""
        for branch in branches:
            if branch not in self.branches:
                publishers = BranchPublishers(self._node, self.topics, branch)
                self.branches = {**self.branches, branch: publishers}

    def close_standby_publishers(self) -> None:
        for branch in self.branches.values():
            branch.image.publisher.close_standby()

    def close(self) -> None:
        for branch in self.branches.values():
            branch.close()
