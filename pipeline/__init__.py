"""From a corpus to a model's tensors, and from its tokens back to captions."""
