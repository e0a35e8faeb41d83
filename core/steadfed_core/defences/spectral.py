"""For rules that look for the direction in which the points spread most.

The weighted covariance has the same non-zero eigenvalues as the centred, weighted Gram matrix, so an
exact eigensolver works on n × n whatever the vectors' length.
"""

from steadfed_core.defences.points import Matrix


def centred_gram(distances: Matrix, shares: Matrix) -> Matrix:
    """Inner products about the mean with those shares, from squared distances. Leading axes are batches."""
    means = distances @ shares
    gram: Matrix = (means[..., :, None] + means[..., None, :] - distances - (means @ shares)[..., None, None]) / 2
    return gram
