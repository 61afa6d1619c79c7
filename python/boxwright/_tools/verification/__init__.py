"""`boxwright.verify`.

`verify` takes the arguments, `boxwright._agreement` judges the call, and `locating` finds the module that differs.
"""
