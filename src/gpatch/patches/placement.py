"""The deployer that a run's options ask for."""

from gpatch.patches.camera import through_camera
from gpatch.patches.deployers import Deployer, at, at_random
from gpatch.settings import Placement


def deployer_for(placement: Placement) -> Deployer:
    if placement.camera:
        return through_camera(placement.camera)
    return at(*placement.at) if placement.at else at_random
