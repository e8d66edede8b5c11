"""Enhance images, videos, bags and directories with the node's pipeline, without ROS.

The bag and video libraries are imported on first use, because one image needs neither of them.
"""
