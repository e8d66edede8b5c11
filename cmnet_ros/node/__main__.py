"""`python -m cmnet_ros.node` is equivalent to `ros2 run cmnet_ros enhance_node`."""

from cmnet_ros.node.startup import run_node

if __name__ == '__main__':
    run_node('cmnet_ros.node.enhance_node')
