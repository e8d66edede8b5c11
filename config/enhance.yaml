# Every setting with its default. Copy this file, edit it, and launch with config:=FILE.
/**:
  ros__parameters:
    # Input topics of type Image, CompressedImage, CompressedVideo or FFMPEGPacket.
    topics: [camera/image_raw]
    # auto, cpu, cuda or cuda:N. auto falls back to the CPU; cuda fails without a usable GPU.
    device: auto
    # Network input size: 64 to 512 pixels, 0 for the full frame, or auto (from the weights).
    resolution: auto
    # Maximum output width in pixels, at the same aspect ratio. 0 keeps the input size.
    output_width: 0
    # Blend between the input (0) and the fully enhanced image (1).
    strength: 1.0
    # Local contrast: 0 corrects color and exposure only, 1 is as trained, 2 is the maximum.
    clarity: 1.0
    # If false, frames are published without enhancement.
    enabled: true
    # Path of a weights file from cmnet train. Empty selects the bundled weights.
    weights: ''
    # Number of CPU threads. 0 uses one per core, up to 8.
    threads: 0
    # Treat the two topics as a left and right stereo pair, matched by timestamp.
    stereo: false
    # Freeze the color mapping, for SLAM and surveys.
    hold: false
    # Significant bits in 16-bit frames: 8 to 16, or auto (from the metadata or the samples).
    bit_depth: auto
    # Configure and activate the lifecycle node at startup.
    autostart: true

    compressed:
      # Quality of the JPEG output.
      quality: 85
      # Maximum width of the JPEG output in pixels. 0 keeps the output size.
      width: 0
      # Maximum frame rate of the JPEG output in Hz. 0 is unlimited.
      max_rate: 0.0

    detector:
      # A weights file from cmnet adapt, for the detector output. Empty disables that output.
      weights: ''
      # Maximum width of the detector output in pixels. 0 keeps the input size.
      width: 0

    video:
      # udp://HOST:PORT (RTP) or rtsp://HOST:PORT/PATH, to send the first camera as H.264.
      output: ''
      # Maximum bitrate of the H.264 output in kbit/s.
      bitrate_kbps: 6000
      # Maximum width of the H.264 output in pixels. 0 keeps the output size.
      width: 0

    web:
      # TCP port of the pilot's page, such as 8090. 0 disables the page.
      port: 0
      # IP address of the page, or 0.0.0.0 for all. Beyond this computer, it requires a token.
      host: 127.0.0.1

    diagnostics:
      # Seconds without a frame until a camera is silent. auto follows its frame rate.
      silence_s: auto
      # Warn if more than this fraction of frames is lost in transport.
      lost_share: 0.05
      # Warn if more than this fraction of frames is dropped under load.
      dropped_share: 0.1
      # Warn if more than this fraction of pixels is too dark to recover.
      dark_share: 0.9
      # Warn if more than this fraction of pixels is overexposed.
      blown_share: 0.25
      # Warn if the color cast severity of the output exceeds this value.
      cast_severity: 0.6
