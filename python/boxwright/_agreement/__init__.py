"""Decides whether a compiled call agrees with eager. `verify` uses it, and so does a program's first call on a GPU.

`check` judges one call. Rounding can tip a decision that was nearly a tie, such as whether a score passes a threshold.
So `watching` notes the `decisions` of an eager run, and `tie_search` runs eager again with some taken the other way.
"""
