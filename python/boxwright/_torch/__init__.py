"""All that knows PyTorch's private names or its versions, by subject, and the one way to patch a library.

To support a new release of PyTorch, start here. Only the `torch.compile` backend, which knows Dynamo's, has any others.
"""
