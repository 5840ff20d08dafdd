"""Gaussian processes and acquisition functions for many campaigns at once, as tensors on one device.

Nothing here loops over campaigns, and nothing couples them: padding is masked, and each stops on its own.

Shapes:
    B  campaigns                      M  modelled outputs of each: K objectives, then limits
    G  GPs, B × M, campaign by campaign
    n  results, padded                F  features, padded           P  lengthscales, padded
    R  points being scored            S  draws of the running experiments' outcomes
    C  boxes that tile what no result dominates

Outputs are standardised and turned so that more is better. A matched objective has its target at 0, and a limit is
met at 0 and above.
"""
