"""`boxwright.explain`: what a model is compiled into, and what is not."""
