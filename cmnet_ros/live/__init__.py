"""`cmnet live`: from a camera to the pilot, without ROS."""
