"""An underwater image formation model: attenuation and backscatter by range and water type."""

from dataclasses import dataclass

import numpy as np

from cmnet_ros.common.arrays import Floats

# Scattering is mostly forward, so only this fraction of it attenuates downwelling light.
_DOWNWELLING_LOSS_FRACTION = 0.1
# The radiance of non-absorbing open water, relative to a white surface.
_BACKSCATTER_ALBEDO = 0.4


@dataclass(frozen=True)
class WaterModel:
    """Optical properties in the camera's red, green and blue bands."""

    absorption_per_m: tuple[float, float, float]
    scattering_per_m: tuple[float, float, float]

    def compute_ambient_light(self, depth_m: float) -> Floats:
        """Return the RGB illuminant at `depth_m`, normalized to its strongest channel."""
        attenuation_per_m = np.add(
            self.absorption_per_m, np.multiply(_DOWNWELLING_LOSS_FRACTION, self.scattering_per_m)
        )
        return np.asarray(
            np.exp(-(attenuation_per_m - attenuation_per_m.min()) * depth_m), np.float32
        )

    def simulate_underwater(self, linear_rgb: Floats, range_m: Floats, depth_m: float) -> Floats:
        """Return `linear_rgb` (H, W, 3) as seen through `range_m` (H, W) of water at `depth_m`."""
        scattering = np.array(self.scattering_per_m, np.float32)
        attenuation = scattering + np.array(self.absorption_per_m, np.float32)
        backscatter = _BACKSCATTER_ALBEDO * scattering / attenuation
        transmission = np.exp(range_m[..., None] * -attenuation)
        radiance: Floats = backscatter + (linear_rgb - backscatter) * transmission
        return radiance * self.compute_ambient_light(depth_m)


# Approximations of the Jerlov water types IB, III, 3C and 7C.
WATER_TYPES = {
    'ocean': WaterModel((0.26, 0.06, 0.025), (0.04, 0.05, 0.07)),
    'shelf': WaterModel((0.28, 0.085, 0.08), (0.10, 0.12, 0.14)),
    'coastal': WaterModel((0.30, 0.11, 0.19), (0.20, 0.22, 0.25)),
    'harbor': WaterModel((0.36, 0.26, 0.55), (0.40, 0.44, 0.48)),
}
