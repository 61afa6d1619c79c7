"""`boxwright.detector`: a library's model together with the steps that the library puts around it.

Each library has a module or a folder here, named as the library is, whose `detector_of(model, **options)` gives a
`Detector`. It is imported only for a model of that library. A capture watches this code as it does the model's own.
"""
