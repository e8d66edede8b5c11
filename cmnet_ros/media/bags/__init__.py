"""Read and write ROS 1 and ROS 2 bags without ROS or installed message types."""
