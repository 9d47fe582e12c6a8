"""Claims about how long training takes, where some models never got there."""

import pandas as pd

from arithjax.studies import Claim


def censored(claim: Claim, slow: pd.Series, fast: pd.Series) -> Claim:
    """For a claim that `slow` takes longer, in which models that never got there count at the last
    step. That understates their side, and so cannot give the other side a verdict."""
    if late := slow.isna().sum() + fast.isna().sum():
        counted = f", counting the last step for {late} model(s) that took longer"
        claim = claim._replace(quantity=claim.quantity + counted)
    understated = {"supported": fast, "contradicted": slow}.get(claim.verdict)
    if understated is not None and understated.isna().any():
        return claim.not_tested("longer training could change the verdict")
    return claim
