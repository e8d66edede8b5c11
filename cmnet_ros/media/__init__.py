"""Conversion between arrays and ROS messages, image files, videos and bags, without rclpy."""
