"""`boxwright.verify`.

`verify` takes the arguments, `check` judges one call, `ties` explains a difference by rounding if it can, and
`locating` finds the module behind one that remains.
"""
