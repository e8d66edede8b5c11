"""The ROS 2 nodes: the enhancer, the camera and the bag player."""
