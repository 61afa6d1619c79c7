"""All that knows PyTorch's private names or its versions, by subject, and the one way to patch a library.

To support a new release of PyTorch, start here. Only the `torch.compile` backend, which knows Dynamo's, has any others.
"""

from boxwright import _native
from boxwright._errors import UnsupportedError

# All that works with PyTorch passes here. Capture reads CPython's frames, which its stable ABI does not offer.
if not hasattr(_native, "Guards"):
    raise UnsupportedError(
        "this is the abi3 wheel, which runs and serves saved models. To compile or export one, install the wheel for "
        "this version of Python (3.10 to 3.14), or install from source"
    )
