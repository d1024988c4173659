"""The deployer that a run's options ask for."""

from gpatch.patches.camera import through_camera
from gpatch.patches.deployers import Deployer, at, at_random, noisy
from gpatch.settings import Placement


def deployer_for(placement: Placement) -> Deployer:
    place = through_camera(placement.camera) if placement.camera else at(*placement.at) if placement.at else at_random
    return noisy(placement.noise, place) if placement.noise else place
