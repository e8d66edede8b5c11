# For the vehicle: detectors get full frames, and a low-bandwidth JPEG stream crosses the tether.
# Topside, subscribe to camera/enhanced/image/compressed, never to the raw image.
/**:
  ros__parameters:
    topics: [camera/image_raw]
    # Leave the remaining cores to the detector and the autopilot.
    threads: 2
    compressed:
      width: 1280
      quality: 70
      max_rate: 15.0
    # H.264 carries 1080p at 30 Hz in 6 Mbit/s. It is encoded only while it has a consumer.
    video:
      bitrate_kbps: 6000
      # To send it to QGroundControl as RTP, use a port that gets no other video:
      # output: udp://192.168.2.1:5600
