"""A short text for an array's exact contents, so that the outputs of two runs can be compared."""

import hashlib

import numpy


def digest(*arrays: numpy.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
