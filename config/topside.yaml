# For the pilot's computer: enhance the JPEG stream that the camera sends over the tether.
/**:
  ros__parameters:
    topics: [camera/image_raw/compressed]
    compressed:
      quality: 90
