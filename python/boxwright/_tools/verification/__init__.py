"""`boxwright.verify`.

`verify` takes the arguments, `boxwright._agreement` judges the call, and `fault_locator` finds the module that differs.
"""
