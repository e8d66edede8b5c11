"""One camera's processing (decode, enhance, measure, encode), without ROS."""
