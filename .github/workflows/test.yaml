name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  # The steps of docs/install.md, then the tests, on ROS from apt.
  colcon:
    strategy:
      fail-fast: false
      matrix:
        distribution: [humble, jazzy, kilted, lyrical]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: ros:${{ matrix.distribution }}-ros-base
      options: --shm-size=1g
    steps:
      - uses: actions/checkout@v5
        with:
          path: src/cmnet_ros
      - name: Build
        env:
          DEBIAN_FRONTEND: noninteractive
        run: |
          # shellcheck source=/dev/null
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          apt-get update
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src --default-yes
          colcon build
      - name: Create the venv
        run: |
          python3 -m venv --system-site-packages ~/cmnet-venv
          numpy=$(python3 -c 'import numpy; print(max(numpy.__version__, "1.22.4"))')
          ~/cmnet-venv/bin/pip install "numpy==$numpy" \
            --requirement src/cmnet_ros/requirements/runtime.txt \
            --requirement src/cmnet_ros/requirements/test.txt
      - name: Test
        env:
          # ROS's own pytest plugins do not load in a newer pytest.
          PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1
        run: |
          # shellcheck source=/dev/null
          source install/setup.bash
          # shellcheck source=/dev/null
          source ~/cmnet-venv/bin/activate
          # colcon runs the tests with its own interpreter, so start it from the venv's Python.
          python -m colcon test --event-handlers console_direct+ --return-code-on-test-failure

  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install --yes python3-cv-bridge python3-venv
      - run: make demo
      - run: make test
      # The cv_bridge install tests need the Python that apt's cv_bridge was built for.
      - run: make test-install PYTHON=/usr/bin/python3
