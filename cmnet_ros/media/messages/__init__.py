"""Decode ROS image messages and handle camera calibrations, without rclpy."""
