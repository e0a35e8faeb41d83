"""The parts of Opacus in use. Importing it would set up the root logger, unless that has a handler already."""

import logging

logging.root.addHandler(_placeholder := logging.NullHandler())
try:
    from opacus import GradSampleModule
    from opacus.accountants import PRVAccountant
    from opacus.accountants.analysis.gdp import delta_eps_mu, eps_from_mu
finally:
    logging.root.removeHandler(_placeholder)

ROW_GRADIENTS = GradSampleModule.GRAD_SAMPLERS  # by a layer's type

__all__ = ["ROW_GRADIENTS", "PRVAccountant", "delta_eps_mu", "eps_from_mu"]
