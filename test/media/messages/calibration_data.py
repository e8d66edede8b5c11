"""A calibration file as camera_calibration writes it, and its expected matrices."""

K = 300.5, 0.0, 159.5, 0.0, 302.0, 95.5, 0.0, 0.0, 1.0
D = -0.25, 0.07, 0.00001, -0.0002, 0.0
P = 280.0, 0.0, 161.5, 0.0, 0.0, 290.0, 93.5, 0.0, 0.0, 0.0, 1.0, 0.0
CALIBRATION_YAML = """\
image_width: 320
image_height: 192
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: [300.5    ,   0.     , 159.5    ,
           0.     , 302.     ,  95.5    ,
           0.     ,   0.     ,   1.     ]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.250000, 0.070000, 1e-05, -2E-4, 0.000000]
rectification_matrix:
  rows: 3
  cols: 3
  data: [1., 0., 0.,
         0., 1., 0.,
         0., 0., 1.]
projection_matrix:
  rows: 3
  cols: 4
  data: [280.     ,   0.     , 161.5    ,   0.     ,
           0.     , 290.     ,  93.5    ,   0.     ,
           0.     ,   0.     ,   1.     ,   0.     ]
"""
