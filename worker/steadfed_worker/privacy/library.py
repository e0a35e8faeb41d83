"""The parts of Opacus in use. Importing it would set up the root logger, unless that has a handler already."""

import logging

logging.root.addHandler(_placeholder := logging.NullHandler())
try:
    from opacus import GradSampleModule, GradSampleModuleFastGradientClipping
    from opacus.accountants import PRVAccountant
    from opacus.accountants.analysis.gdp import delta_eps_mu, eps_from_mu
finally:
    logging.root.removeHandler(_placeholder)

ROW_GRADIENTS = GradSampleModule.GRAD_SAMPLERS  # by a layer's type
ROW_NORMS = GradSampleModuleFastGradientClipping.NORM_SAMPLERS

__all__ = ["ROW_GRADIENTS", "ROW_NORMS", "PRVAccountant", "delta_eps_mu", "eps_from_mu"]
